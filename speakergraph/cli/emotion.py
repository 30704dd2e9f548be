"""``speakergraph train`` and ``evaluate``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from speakergraph.cli import options

Run = Annotated[Path | None, typer.Option(help="A trained run.", show_default="the shipped model")]
Devices = Annotated[int, typer.Option(min=1, help="Processes on each machine, one for each GPU.")]
Nodes = Annotated[int, typer.Option(min=1, help="Machines, when started by torchrun.")]


def train(
    context: typer.Context,
    sources: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="One labelled corpus or several.")
    ],
    out: Annotated[
        Path, typer.Option(help="The folder for the run. Give it again to resume.", show_default=False)
    ],
    model: options.Model = "sagmn",
    preset: options.Preset = "default",
    seed: int = 0,
    epochs: options.Epochs = None,
    k: Annotated[int | None, typer.Option("--k", help="How many utterances each one listens to.")] = None,
    augment: Annotated[
        int, typer.Option(min=0, help="Add this many copies of each clip, in simulated places.")
    ] = 0,
    rooms: Annotated[Path | None, typer.Option(help="Impulse responses for --augment, in a folder.")] = None,
    backgrounds: Annotated[
        Path | None, typer.Option(help="Noise and music for --augment, in a folder.")
    ] = None,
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
    devices: Devices = 1,
    nodes: Nodes = 1,
) -> None:
    """Train an emotion recogniser, and show its scores on the valid speakers."""
    from speakergraph.audio.augmentation import Augmentation
    from speakergraph.devices import is_first_process
    from speakergraph.emotion.recognizer import EmotionRecognizer
    from speakergraph.emotion.run_files import KIND
    from speakergraph.emotion.scoring import TooFewRowsError
    from speakergraph.emotion.training_set import training_corpora
    from speakergraph.emotion.work_folder import check_usable
    from speakergraph.report.terminal import print_metrics
    from speakergraph.report.text import printable

    recognizer = EmotionRecognizer(model, preset, device, seed=seed, epochs=epochs, k=k, augment=augment)
    check_usable(out, KIND)
    if (rooms or backgrounds) and not augment:
        raise typer.BadParameter("--rooms and --backgrounds go with --augment.")
    corpora = training_corpora(sources, **options.reading(context), device=device)
    recognizer.fit(corpora, out, augmentation=Augmentation(rooms, backgrounds), devices=devices, nodes=nodes)
    for corpus in corpora if devices * nodes == 1 or is_first_process() else ():
        whose = printable(f"the valid speakers of {corpus.source}")
        try:
            scores = recognizer.evaluate(corpus, "valid")
        except TooFewRowsError:
            typer.echo(f"There are too few rows of {whose} for a score to mean anything.")
        else:
            typer.echo(f"On {whose}, who also chose the epoch and calibration. For test, run evaluate.")
            print_metrics(scores)


def evaluate(
    context: typer.Context,
    source: options.Input,
    run: Run = None,
    split: Annotated[str, typer.Option(help="train, valid, test or all.")] = "test",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with scores as fractions.")] = False,
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    labels: options.LabelsOption = None,
    ratings: options.RatingsOption = None,
    folds: options.FoldsOption = None,
    speakers: options.SpeakersOption = None,
    column: options.ColumnOption = None,
    device: options.Device = None,
) -> None:
    """Score a run on labelled utterances, in each condition, beside the majority class."""
    from speakergraph.emotion.recognizer import EmotionRecognizer
    from speakergraph.report.terminal import print_metrics

    recognizer = EmotionRecognizer.load(run, device)
    corpus = recognizer.corpus(source, **options.reading(context))
    result = recognizer.evaluate(corpus, split)
    if as_json:
        typer.echo(json.dumps(result, indent=1))
    else:
        print_metrics(result)
