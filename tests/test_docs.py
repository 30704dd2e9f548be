import re
import runpy
import shutil
from pathlib import Path

import pytest

import speakergraph
from speakergraph.corpus.generated import generate_recordings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return generate_recordings(tmp_path_factory.mktemp("recordings")).parent


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_python_snippets_run(page, recordings, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(recordings, tmp_path / "folder"))
    names = {}
    for snippet in snippets(page):
        exec(compile(snippet, str(page), "exec"), names)
    assert set(names) != {"__builtins__"}


def test_the_api_reference_is_current_and_whole():
    made = runpy.run_path(str(ROOT / "scripts/api_reference.py"))["reference"]()
    assert made == (ROOT / "docs/api.md").read_text(encoding="utf-8"), "Run python scripts/api_reference.py"
    assert set(speakergraph.__all__) <= set(re.findall(r"^### (\w+)", made, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text())
    assert [
        name for name in named if not any((top / name).exists() for top in (ROOT, ROOT / "speakergraph"))
    ] == []
