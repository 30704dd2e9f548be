"""``speakergraph train``, ``predict`` and ``evaluate``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from speakergraph.cli import options

Run = Annotated[Path | None, typer.Option(help="A trained run.", show_default="the shipped model")]
Device = Annotated[str | None, typer.Option(help="cpu or cuda.", show_default="a GPU if there is one")]
Devices = Annotated[int, typer.Option(min=1, help="Processes on each machine, one for each GPU.")]
Nodes = Annotated[int, typer.Option(min=1, help="Machines, when started by torchrun.")]


def train(
    source: options.Input,
    out: Annotated[
        Path, typer.Option(help="The folder for the run. Give it again to resume.", show_default=False)
    ],
    model: Annotated[str, typer.Option(help="sagmn, amfn, p-amfn, mfn, graph-mfn or lf-lstm.")] = "sagmn",
    preset: Annotated[str, typer.Option(help="default or paper.")] = "default",
    seed: int = 0,
    epochs: Annotated[
        int | None, typer.Option(help="The most epochs.", show_default="by corpus size")
    ] = None,
    k: Annotated[int | None, typer.Option("--k", help="How many utterances each one listens to.")] = None,
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    labels: options.LabelsOption = None,
    folds: options.FoldsOption = None,
    speakers: options.SpeakersOption = None,
    device: Device = None,
    devices: Devices = 1,
    nodes: Nodes = 1,
) -> None:
    """Train an emotion recogniser, and show its scores on the valid speakers."""
    from speakergraph.devices import is_first_process
    from speakergraph.emotion.inputs import load_corpus
    from speakergraph.emotion.recognizer import EmotionRecognizer
    from speakergraph.emotion.run_folder import check_usable
    from speakergraph.report.terminal import print_metrics

    recognizer = EmotionRecognizer(model, preset, device, seed=seed, epochs=epochs, k=k)
    check_usable(out)
    corpus = load_corpus(
        source,
        audio_encoder=audio_encoder,
        text_encoder=text_encoder,
        labels=labels,
        folds=folds,
        speakers=speakers,
    )
    recognizer.fit(corpus, out, devices=devices, nodes=nodes)
    if is_first_process():
        typer.echo("On the valid speakers, who also chose the epoch and calibration. For test, run evaluate.")
        print_metrics(recognizer.evaluate(corpus, "valid"))


def predict(
    inputs: options.Inputs,
    run: Run = None,
    out: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv or .jsonl file.", show_default="stdout")
    ] = None,
    alone: Annotated[bool, typer.Option("--alone", help="Let no utterance see another.")] = False,
    neighbours: Annotated[
        Path | None, typer.Option(help="Also write whom each prediction listened to.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Also draw a timeline, as .png, .svg or .pdf.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    speakers: options.SpeakersOption = None,
    device: Device = None,
    devices: Devices = 1,
    nodes: Nodes = 1,
) -> None:
    """Write each utterance's emotion and probabilities. A long recording is cut at its pauses."""
    from speakergraph.corpus.tables import write_table
    from speakergraph.devices import is_first_process
    from speakergraph.emotion.recognizer import EmotionRecognizer
    from speakergraph.errors import InputError

    options.protect([out, neighbours, plot], overwrite)
    if alone and neighbours:
        raise InputError("With --alone there are no neighbours to write. Give one of the two.")
    recognizer = EmotionRecognizer.load(run, device)
    corpus = recognizer.corpus(
        inputs, audio_encoder=audio_encoder, text_encoder=text_encoder, speakers=speakers
    )
    recognizer.distribute(devices, nodes)
    predictions = recognizer.predict(corpus, alone)
    if not is_first_process():
        return
    write_table(predictions, out)
    if neighbours:
        write_table(recognizer.neighbours(corpus), neighbours)
    if plot:
        from speakergraph.report.timeline import plot_timeline

        plot_timeline(predictions, plot)


def evaluate(
    source: options.Input,
    run: Run = None,
    split: Annotated[str, typer.Option(help="train, valid, test or all.")] = "test",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with scores as fractions.")] = False,
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    labels: options.LabelsOption = None,
    folds: options.FoldsOption = None,
    speakers: options.SpeakersOption = None,
    device: Device = None,
) -> None:
    """Score a run on labelled utterances, in each kind of company, beside the majority class."""
    from speakergraph.emotion.recognizer import EmotionRecognizer
    from speakergraph.report.terminal import print_metrics

    recognizer = EmotionRecognizer.load(run, device)
    corpus = recognizer.corpus(
        source,
        audio_encoder=audio_encoder,
        text_encoder=text_encoder,
        labels=labels,
        folds=folds,
        speakers=speakers,
    )
    result = recognizer.evaluate(corpus, split)
    if as_json:
        typer.echo(json.dumps(result, indent=1))
    else:
        print_metrics(result)
