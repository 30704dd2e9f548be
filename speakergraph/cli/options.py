"""The arguments and checks that commands share. Each option's default is None."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from speakergraph.errors import InputError

_INPUT = "A manifest, a prepared corpus, a CMU-MOSEI file or folder, or a known corpus's folder."
_PANEL = "Reading the input"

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
LabelsOption = Annotated[
    str | None,
    typer.Option(
        "--labels",
        help="A manifest's emotion columns, joined by commas; or the label file for a CMU-MOSEI pickle.",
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


def protect(paths: Iterable[Path | None], overwrite: bool) -> None:
    """Refuse, before any work, to replace a file that the user has not given up."""
    for path in filter(None, paths):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the name of a file to write.")
        if path.is_file() and path.stat().st_size and not overwrite:
            raise InputError(f"{path} already exists. Choose another name, or give --overwrite.")
