"""``speakergraph predict``."""

from pathlib import Path
from typing import Annotated

import typer

from speakergraph.cli import options
from speakergraph.cli.emotion import Devices, Nodes, Run


def predict(
    context: typer.Context,
    inputs: options.Inputs,
    run: Run = None,
    out: Annotated[
        Path | None, options.out_file("A .csv, .tsv, .json, .jsonl or .xlsx file.", "stdout")
    ] = None,
    alone: Annotated[bool, typer.Option("--alone", help="Let no utterance see another.")] = False,
    neighbours: Annotated[
        Path | None, options.out_file("Also write whom each prediction listened to.")
    ] = None,
    plot: Annotated[Path | None, options.out_file("Also draw a timeline, as .png, .svg or .pdf.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    speakers: options.SpeakersOption = None,
    column: options.ColumnOption = None,
    device: options.Device = None,
    devices: Devices = 1,
    nodes: Nodes = 1,
) -> None:
    """Write each utterance's emotion and probabilities. A long recording is cut at its pauses."""
    from speakergraph.corpus.table_writing import check_table_name, write_table
    from speakergraph.devices import is_first_process
    from speakergraph.emotion.recognizer import EmotionRecognizer
    from speakergraph.errors import InputError, refuse
    from speakergraph.features.encoding import UNREADABLE

    options.protect([out, neighbours, plot], overwrite, inputs)
    for table in filter(None, (out, neighbours)):
        check_table_name(table)
    if plot:
        from speakergraph.report import timeline

        timeline.check_format(plot)
    if alone and neighbours:
        raise InputError("With --alone there are no neighbours to write. Give one of the two.")
    recognizer = EmotionRecognizer.load(run, device)
    corpus = recognizer.corpus(inputs, alone, **options.reading(context), mark_faults=True)
    recognizer.distribute(devices, nodes)
    predictions = recognizer.predict(corpus, alone)
    if devices * nodes > 1 and not is_first_process():
        return
    write_table(predictions, out)
    if neighbours:
        write_table(recognizer.neighbours(corpus), neighbours)
    if plot:
        timeline.plot_timeline(predictions, plot)
    notes = corpus.table["note"]
    refuse(list(notes[notes.str.startswith(UNREADABLE)].str.removeprefix(f"{UNREADABLE}: ")))
