"""Write docs/api.md from the docstrings: python scripts/api_reference.py"""

import ast
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import speakergraph

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
OPENING = """# API reference

Look up a name here; [the Python guide](python.md) shows them at work. A bare name is `speakergraph.NAME`.

This page is made from the docstrings. After changing one, run `python scripts/api_reference.py`.
"""
# Each exported name goes to the section of its package. These are imported from their modules.
SECTIONS = {
    "Recognising emotion": (["emotion", "report"], ["emotion.settings:Settings", "emotion.session:Session"]),
    "Corpora": (["corpus"], ["corpus.generated:generate_corpus"]),
    "Models": (["nn"], ["nn.utterance_model:UtteranceModel"]),
    "Graphs": (["graph"], []),
    "Studies": (
        [],
        [
            "emotion.comparison:compare",
            "emotion.study:Comparison",
            "emotion.cross_validation:cross_validate",
            "emotion.cross_validation:CrossValidation",
            "report.comparison:write_report",
        ],
    ),
    "Scores": (
        [],
        [
            "metrics.emotion:emotion_metrics",
            "metrics.ratings:rating_metrics",
            "metrics.ratings:mmsa_measures",
            "metrics.intervals:Jackknife",
        ],
    ),
    "Speakers": (["speaker", "voice"], []),
    "Errors": (["errors"], []),
}
# The models' other methods are the steps of these.
MODEL_METHODS = ("forward", "predict")


def markdown(docstring):
    """Turn a Google-style docstring into Markdown."""
    text = re.sub(r":\w+:`(?:~[\w.]*\.)?([^`]+)`", r"`\1`", docstring).replace("``", "`")
    blocks = []
    for block in re.split(r"\n\n(?=\S)", text):
        if not (section := re.fullmatch(r"(\w+):\n(.*)", block, re.DOTALL)):
            blocks.append(block)
            continue
        heading, body = section[1], textwrap.dedent(section[2])
        if heading == "Example":
            blocks.append(f"```pycon\n{body}\n```")
        elif heading in ("Args", "Attributes", "Raises"):
            entries = [" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", body)]
            rows = [f"| `{name}` | " + meaning.replace("|", r"\|") + " |" for name, _, meaning in entries]
            title = {"Args": "Argument", "Attributes": "Attribute"}.get(heading, heading)
            blocks.append("\n".join([f"| {title} | |", "|---|---|", *rows]))
        else:
            blocks.append(f"{heading}:" + ("\n\n" if body.startswith("- ") else " ") + body)
    return "\n\n".join(blocks)


def signature(name, function):
    """The call as the source spells it, without annotations."""
    arguments = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    call = f"{name}({re.sub(r'^(self|cls)(, |$)', '', ast.unparse(arguments))})"
    return "```text\n" + textwrap.fill(call, 100, subsequent_indent="    ", break_on_hyphens=False) + "\n```"


def members(owner):
    """The public methods and properties that a class documents."""
    is_model = owner.__module__.startswith("speakergraph.nn")
    for name, member in vars(owner).items():
        function = inspect.unwrap(getattr(member, "fget", None) or getattr(member, "__func__", member))
        is_public = name in MODEL_METHODS if is_model else not name.startswith("_")
        if is_public and inspect.isfunction(function) and function.__doc__:
            title = f"{owner.__name__}.{name}"
            yield f"#### {title}"
            if not isinstance(member, property):
                yield signature(name, function)
            yield markdown(inspect.cleandoc(function.__doc__))


def entry(thing):
    name = thing.__name__
    yield f"### {name}"
    if name not in speakergraph.__all__:
        yield f"In `{thing.__module__}`."
    called = thing if inspect.isfunction(thing) else thing.__init__
    # Dataclasses and named tuples list their fields as attributes.
    if inspect.isfunction(called) and called.__code__.co_filename.startswith(speakergraph.__path__[0]):
        yield signature(name, called)
    yield markdown(inspect.cleandoc(thing.__doc__))
    if inspect.isclass(thing):
        yield from members(thing)


def reference():
    exported = [getattr(speakergraph, name) for name in speakergraph.__all__]
    contents, blocks = [], []
    for title, (packages, others) in SECTIONS.items():
        things = [thing for thing in exported if thing.__module__.split(".")[1] in packages]
        things += [pkgutil.resolve_name(f"speakergraph.{name}") for name in others]
        links = ", ".join(f"[{thing.__name__}](#{thing.__name__.lower()})" for thing in things)
        contents.append(f"| {title} | {links} |")
        blocks += [f"## {title}", *(block for thing in things for block in entry(thing))]
    return "\n\n".join([OPENING.strip(), "\n".join(["| | |", "|---|---|", *contents]), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
