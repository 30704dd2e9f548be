"""``speakergraph prepare``."""

from pathlib import Path
from typing import Annotated

import typer

from speakergraph.cli import options


def prepare(
    context: typer.Context,
    inputs: options.Inputs,
    out: Annotated[Path, typer.Option(help="A new folder for the corpus.", show_default=False)],
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    transcribe: options.TranscribeOption = False,
    transcriber: options.TranscriberOption = None,
    language: options.LanguageOption = None,
    labels: options.LabelsOption = None,
    ratings: options.RatingsOption = None,
    folds: options.FoldsOption = None,
    speakers: options.SpeakersOption = None,
    column: options.ColumnOption = None,
    device: options.Device = None,
) -> None:
    """Extract features and store them as a corpus, which the other commands take as their input."""
    from speakergraph.corpus.summary import summary
    from speakergraph.emotion.inputs import load_corpus
    from speakergraph.report.terminal import printable

    corpus = load_corpus(inputs, **options.reading(context), device=device, out=out)
    for name, value in {"corpus": str(out), **summary(corpus)}.items():
        typer.echo(f"{name:<11} {printable(value)}")
