"""``speakergraph compare``."""

from pathlib import Path
from typing import Annotated

import typer

from speakergraph.cli import options


def compare(
    context: typer.Context,
    source: options.Input,
    out: Annotated[Path, typer.Option(help="A folder for the runs and the report.", show_default=False)],
    seeds: Annotated[int, typer.Option(min=1, help="How many runs of each model.")] = 3,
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
    folds: options.FoldsOption = None,
    speakers: options.SpeakersOption = None,
    column: options.ColumnOption = None,
) -> None:
    """Train and test SaGMN and its baselines; write results.json and report.html. Run it again to resume."""
    from speakergraph.emotion import comparison
    from speakergraph.emotion.inputs import load_corpus
    from speakergraph.report import comparison_tables as tables
    from speakergraph.report.comparison import write_report
    from speakergraph.report.terminal import print_table
    from speakergraph.report.text import printable

    names = comparison.SYSTEMS if models is None else models.lower().replace(",", " ").split()
    comparison.check_request(out, names, seeds, preset, {})
    corpus = load_corpus(source, **options.reading(context))
    outcome = comparison.compare(corpus, out, models=names, seeds=seeds, preset=preset, epochs=epochs)
    write_report(outcome, out / "report.html")

    results = outcome.results
    print_table(
        f"Scores in % on {results['parts']['test']['utterances']:,} test utterances",
        tables.totals_table(results),
    )
    if not (conditions := tables.conditions_table(results)).empty:
        print_table("UAR by what is predicted together", conditions)
    gain = [tables.gain_sentence(results)] if results["gain"] else []
    for line in [*gain, *tables.not_applicable(results), f"Report: {out / 'report.html'}"]:
        typer.echo(printable(line))
