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
    speaker_count: Annotated[
        int | None, typer.Option(help="How many people speak in each recording.", show_default="found")
    ] = None,
    turns: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Who spoke when: RTTM, TextGrid, SRT or WebVTT.")
    ] = None,
    rttm: Annotated[Path | None, options.out_file("Also write who spoke when, as RTTM.")] = None,
    summary: Annotated[
        Path | None, options.out_file("Also write each speaker's talk time, emotions and strongest moments.")
    ] = None,
    neighbours: Annotated[
        Path | None, options.out_file("Also write whom each prediction listened to.")
    ] = None,
    plot: Annotated[Path | None, options.out_file("Also draw a timeline, as .png, .svg or .pdf.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    transcribe: options.TranscribeOption = False,
    transcriber: options.TranscriberOption = None,
    language: options.LanguageOption = None,
    speakers: options.SpeakersOption = None,
    column: options.ColumnOption = None,
    device: options.Device = None,
    devices: Devices = 1,
    nodes: Nodes = 1,
) -> None:
    """Write each utterance's emotion and probabilities. A long recording is cut into its speakers' turns."""
    from speakergraph.corpus.table_writing import check_table_name, write_table
    from speakergraph.corpus.turns import write_rttm
    from speakergraph.devices import is_first_process
    from speakergraph.emotion.recognizer import EmotionRecognizer
    from speakergraph.errors import InputError, refuse
    from speakergraph.features.encoding import UNREADABLE
    from speakergraph.report.summary import summarise, with_times

    options.protect([out, rttm, summary, neighbours, plot], overwrite, [*inputs, turns])
    for table in filter(None, (out, summary, neighbours)):
        check_table_name(table)
    if plot:
        from speakergraph.report import timeline

        timeline.check_format(plot)
    if alone and neighbours:
        raise InputError("With --alone there are no neighbours to write. Give one of the two.")
    recognizer = EmotionRecognizer.load(run, device)
    cutting = {"diarise": bool(rttm), "speaker_count": speaker_count, "turns": turns}
    corpus = recognizer.corpus(inputs, alone, **options.reading(context), **cutting, mark_faults=True)
    recognizer.distribute(devices, nodes)
    predictions = recognizer.predict(corpus, alone)
    if devices * nodes > 1 and not is_first_process():
        return
    write_table(predictions, out)
    timed = with_times(predictions, corpus.clips()) if rttm or summary else predictions
    if rttm:
        write_rttm(timed, rttm)
    if summary:
        write_table(summarise(timed), summary)
    if neighbours:
        write_table(recognizer.neighbours(corpus), neighbours)
    if plot:
        has_times = "end" in predictions and predictions["end"].notna().any()
        timeline.plot_timeline(predictions if has_times else with_times(predictions, corpus.clips()), plot)
    notes = corpus.table["note"]
    refuse(list(notes[notes.str.startswith(UNREADABLE)].str.removeprefix(f"{UNREADABLE}: ")))
