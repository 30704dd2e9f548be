"""The arguments and checks that commands share. Each option's default is None."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from speakergraph.errors import InputError

_INPUT = "A manifest, a prepared corpus, a CMU-MOSEI file or folder, or a known corpus's folder."
_PANEL = "Reading the input"

Model = Annotated[str, typer.Option(help="sagmn, amfn, p-amfn, mfn, graph-mfn or lf-lstm.")]
Preset = Annotated[str, typer.Option(help="default or paper.")]
Epochs = Annotated[int | None, typer.Option(min=1, help="The most epochs.", show_default="by corpus size")]
Device = Annotated[str | None, typer.Option(help="cpu or cuda.", show_default="a GPU if there is one")]
Input = Annotated[Path, typer.Argument(metavar="INPUT", help=_INPUT, show_default=False)]
Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT...", help=f"{_INPUT} Or audio and video files, or folders of them."),
]
AudioEncoderOption = Annotated[
    str | None,
    typer.Option(
        "--audio-encoder",
        help="logmel, or a Whisper or wav2vec2-family model by hub name or folder.",
        show_default="openai/whisper-base",
        rich_help_panel=_PANEL,
    ),
]
TextEncoderOption = Annotated[
    str | None,
    typer.Option(
        "--text-encoder",
        help="A text model by hub name or folder.",
        show_default="intfloat/e5-small-v2",
        rich_help_panel=_PANEL,
    ),
]
TranscribeOption = Annotated[
    bool,
    typer.Option(
        "--transcribe", help="Give Whisper's words to each row that has none.", rich_help_panel=_PANEL
    ),
]
TranscriberOption = Annotated[
    str | None,
    typer.Option(
        "--transcriber",
        help="The Whisper model that transcribes, by hub name or folder.",
        show_default="openai/whisper-base",
        rich_help_panel=_PANEL,
    ),
]
LanguageOption = Annotated[
    str | None,
    typer.Option(
        "--language",
        help="The language to transcribe, as a code such as en.",
        show_default="found for each row",
        rich_help_panel=_PANEL,
    ),
]
LabelsOption = Annotated[
    str | None,
    typer.Option(
        "--labels",
        help="A manifest's emotion columns, joined by commas; or the label file for a CMU-MOSEI pickle.",
        rich_help_panel=_PANEL,
    ),
]
RatingsOption = Annotated[
    str | None,
    typer.Option(
        "--ratings",
        help="Numeric columns to learn in place of emotions, as in arousal,valence or sentiment.",
        rich_help_panel=_PANEL,
    ),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=HEADER",
        help="Which of a manifest's columns is which, as in path=take; ignore=HEADER leaves one out.",
        rich_help_panel=_PANEL,
    ),
]
FoldsOption = Annotated[
    Path | None,
    typer.Option(
        "--folds",
        help="CMU-MOSEI: the SDK's file of standard folds, or a folder of three lists of video ids.",
        rich_help_panel=_PANEL,
    ),
]
SpeakersOption = Annotated[
    Path | None,
    typer.Option(
        "--speakers",
        help="CMU-MOSEI: a table of each video's speaker, their embeddings, or a folder of their audio.",
        rich_help_panel=_PANEL,
    ),
]


def reading(context: typer.Context) -> dict[str, Any]:
    """The command's options for reading its input, as ``load_corpus`` takes them."""
    given = {
        name: context.params.get(name)
        for name in ("audio_encoder", "text_encoder", "labels", "ratings", "folds", "speakers")
    }
    for name in ("transcribe", "transcriber", "language"):
        given |= {name: context.params[name]} if context.params.get(name) else {}
    return given | {"column": columns(context.params.get("column"))}


def columns(pairs: Iterable[str] | None) -> dict[str, str]:
    """What ``--column`` was given, as the library takes it."""
    column: dict[str, str] = {}
    for pair in pairs or ():
        name, _, header = (part.strip() for part in pair.partition("="))
        if not header:
            raise typer.BadParameter(f"--column takes NAME=HEADER, as in path=take, and not {pair!r}.")
        column[name] = f"{column[name]},{header}" if name == "ignore" and name in column else header
    return column


def file_name(text: str) -> Path:
    """Parse the name of a file to write. A path would forget that it ended in a slash."""
    if str(text).endswith(("/", os.sep)):
        raise typer.BadParameter(f"{text} is a folder. Give the name of a file to write.")
    return Path(text)


def out_file(help: str, default: str | bool = False) -> Any:
    return typer.Option(help=help, show_default=default, parser=file_name, metavar="FILE")


def protect(paths: Iterable[Path | None], overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work, to replace an input, another output, or a file not given up."""
    taken = {
        (path / "manifest.csv" if path.is_dir() else path).resolve(): "an input"
        for path in filter(None, inputs)
    }
    for path in filter(None, paths):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the name of a file to write.")
        if path.resolve() in taken:
            raise InputError(f"{path} is also {taken[path.resolve()]}. Give each output a name of its own.")
        if path.is_file() and path.stat().st_size and not overwrite:
            raise InputError(f"{path} already exists. Choose another name, or give --overwrite.")
        taken[path.resolve()] = "another output"
