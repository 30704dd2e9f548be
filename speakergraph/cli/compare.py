"""``speakergraph compare``."""

from pathlib import Path
from typing import Annotated

import typer

from speakergraph.cli import options


def compare(
    context: typer.Context,
    source: options.Input,
    out: Annotated[Path, typer.Option(help="A folder for the runs and the report.", show_default=False)],
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Runs of each model.", show_default="3, or 1 with parts")
    ] = None,
    parts: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Cross-validate in this many groups of speakers; 1 keeps to one split.",
            show_default="10 with under five test speakers, else 1",
        ),
    ] = None,
    preset: options.Preset = "default",
    models: Annotated[
        str | None,
        typer.Option(
            help="Any of sagmn,amfn,p-amfn,mfn,graph-mfn,lf-lstm,gmm,supervector-svm.",
            show_default="all",
        ),
    ] = None,
    epochs: options.Epochs = None,
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    labels: options.LabelsOption = None,
    ratings: options.RatingsOption = None,
    folds: options.FoldsOption = None,
    speakers: options.SpeakersOption = None,
    column: options.ColumnOption = None,
) -> None:
    """Train and test SaGMN and its baselines; write results.json and report.html. Run it again to resume."""
    from speakergraph.emotion import comparison
    from speakergraph.emotion.inputs import load_corpus
    from speakergraph.report.comparison import write_report
    from speakergraph.report.comparison_tables import Tables
    from speakergraph.report.terminal import print_table
    from speakergraph.report.text import printable

    names = comparison.SYSTEMS if models is None else models.lower().replace(",", " ").split()
    comparison.check_request(out, names, seeds, preset, {})
    corpus = load_corpus(source, **options.reading(context))
    outcome = comparison.compare(
        corpus, out, models=names, seeds=seeds, parts=parts, preset=preset, epochs=epochs
    )
    write_report(outcome, out / "report.html")

    tables = Tables(outcome.results)
    mmsa = tables.mmsa()
    for title, table in {
        f"Scores{' in %' * (not tables.rated)} on {tables.protocol()}": tables.totals(),
        "As MMSA prints them": mmsa if mmsa.empty else mmsa.set_index("model").T.reset_index(names=""),
        f"Test {tables.main_name} by what is predicted together": tables.conditions(),
    }.items():
        if not table.empty:
            print_table(title, table)
    for line in filter(
        None, [tables.gain_sentence(), *tables.not_applicable(), f"Report: {out / 'report.html'}"]
    ):
        typer.echo(printable(line))
