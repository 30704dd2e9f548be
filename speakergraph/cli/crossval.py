"""``speakergraph crossval``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from speakergraph.cli import options


def crossval(
    context: typer.Context,
    source: options.Input,
    parts: Annotated[
        int,
        typer.Option(
            min=2, help="Groups of speakers. With no more speakers than this, one is left out at a time."
        ),
    ] = 10,
    out: Annotated[
        Path | None,
        typer.Option(help="A folder for the runs, predictions and report; it lets the work resume."),
    ] = None,
    model: options.Model = "sagmn",
    preset: options.Preset = "default",
    seed: Annotated[int, typer.Option(min=0, help="Fixes the training, not the parts.")] = 0,
    epochs: options.Epochs = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    labels: options.LabelsOption = None,
    ratings: options.RatingsOption = None,
    folds: options.FoldsOption = None,
    speakers: options.SpeakersOption = None,
    column: options.ColumnOption = None,
) -> None:
    """Cross-validate by speaker, and score the pooled predictions with an interval."""
    import pandas as pd

    from speakergraph.emotion.cross_validation import KIND, cross_validate
    from speakergraph.emotion.inputs import load_corpus
    from speakergraph.emotion.settings import choose_settings
    from speakergraph.emotion.work_folder import check_usable
    from speakergraph.errors import some
    from speakergraph.report.terminal import print_metrics, print_table
    from speakergraph.report.text import printable

    choose_settings(model, preset, {})
    if out:
        check_usable(out, KIND)
    corpus = load_corpus(source, **options.reading(context))
    scores = cross_validate(corpus, parts, out, model=model, preset=preset, seed=seed, epochs=epochs).scores
    if out:
        from speakergraph.emotion.study import Comparison
        from speakergraph.report.comparison import write_report

        write_report(Comparison.load(out), out / "report.html")
    if as_json:
        typer.echo(json.dumps(scores, indent=1))
        return
    key, name, factor, form = (
        ("concordance", "concordance", 1, ".3f") if corpus.rated else ("uar", "UAR", 100, ".1f")
    )
    rows = [
        [part["part"], some(part["speakers"], 4), part["count"], f"{factor * part[key]:{form}}"]
        for part in scores["parts"]
    ]
    print_table(
        "Each part, held out in turn", pd.DataFrame(rows, columns=["part", "speakers", "utterances", name])
    )
    print_metrics(scores)
    estimate, low, high = (f"{factor * value:{form}}" for value in scores["interval"].values())
    typer.echo(f"Pooled {name} {estimate}, with a 95% interval over speakers of {low} to {high}.")
    typer.echo(
        printable(f"Report: {out / 'report.html'}") if out else "Give --out for predictions and a report."
    )
