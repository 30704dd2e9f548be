import ast
import subprocess
import sys
from pathlib import Path

import pytest

import speakergraph

PACKAGE = Path(speakergraph.__file__).parent
LAYERS = [
    {"devices", "downloads", "errors", "limits", "matmul", "progress", "simd", "storage"},
    {"graph", "nn", "metrics"},
    {"audio"},
    {"corpus"},
    {"features"},
    {"voice"},
    {"speaker"},
    {"emotion"},
    {"report"},
    {"cli"},
    {"__init__", "__main__"},
]
HEAVY = {
    "av",
    "faiss",
    "numba",
    "h5py",
    "lightning",
    "matplotlib",
    "pandas",
    "sklearn",
    "soundfile",
    "transformers",
}


def layer(part):
    return next(height for height, parts in enumerate(LAYERS) if part in parts)


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "speakergraph")


def test_imports_run_one_way():
    uses = {
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), part)
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
    }
    assert ("emotion", "nn") in uses
    assert not {(user, used) for user, used in uses if layer(used) > layer(user)}
    assert not {(user, used) for user, used in uses if user != used and (used, user) in uses}


@pytest.mark.parametrize(
    ("before", "statement", "unwanted"),
    [
        ("import torch_geometric", "from speakergraph import SaGMN, utterance_graph, GraphLoader", HEAVY),
        ("pass", "import speakergraph.cli.app", HEAVY | {"numpy", "torch"}),
    ],
)
def test_light_entry_points_load_nothing_heavy(before, statement, unwanted):
    program = f"import sys; {before}; known = set(sys.modules); {statement}; print(*set(sys.modules) - known)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not unwanted & set(loaded.split())


def test_every_public_name_resolves():
    assert [getattr(speakergraph, name).__name__ for name in speakergraph.__all__] == speakergraph.__all__
