"""The ``speakergraph`` command."""

import errno
import logging
import re
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from speakergraph.cli import cache, compare, crossval, demo, emotion, graph, predict, prepare, speaker
from speakergraph.errors import InputError

app = typer.Typer(
    help="Recognise emotion with a graph of similar voices, and verify speakers on emotional speech.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    predict.predict,
    emotion.train,
    emotion.evaluate,
    prepare.prepare,
    compare.compare,
    crossval.crossval,
    graph.graph,
    cache.cache,
):
    app.command()(command)
app.add_typer(speaker.app, name="speaker")


def _printable(text: str) -> str:
    from speakergraph.report.text import printable

    # The library names its arguments in backticks.
    flagged = re.sub(r"`([a-z_]+)`", lambda name: f"--{name[1].replace('_', '-')}", text)
    return "\n".join(map(printable, flagged.split("\n")))


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + _printable(record.getMessage()), file=sys.stderr)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("speakergraph"))
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    logger, handler = logging.getLogger("speakergraph"), _Stderr()
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler)
    context.call_on_close(lambda: logger.removeHandler(handler))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. Bad input ends in a message on stderr and exit status 1."""
    try:
        app(arguments, prog_name="speakergraph")
    except (InputError, OSError, MemoryError) as error:
        message = str(error) or "out of memory"
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            message += ". What was stored is whole. Free some space, and run the same command again."
        print(f"Error: {_printable(message)}", file=sys.stderr)
        sys.exit(1)
