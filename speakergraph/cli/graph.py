"""``speakergraph graph``."""

from pathlib import Path
from typing import Annotated

import typer

from speakergraph.cli import options
from speakergraph.errors import InputError


def graph(
    context: typer.Context,
    inputs: options.Inputs,
    out: Annotated[Path, options.out_file("A .graphml or .graphml.gz file.")],
    k: Annotated[
        int | None,
        typer.Option(min=0, help="How many utterances each listens to.", show_default="as in training"),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")] = False,
    audio_encoder: options.AudioEncoderOption = None,
    text_encoder: options.TextEncoderOption = None,
    labels: options.LabelsOption = None,
    folds: options.FoldsOption = None,
    speakers: options.SpeakersOption = None,
    column: options.ColumnOption = None,
) -> None:
    """Write the graph of who listens to whom as GraphML, and print its statistics."""
    if not out.name.lower().endswith((".graphml", ".graphml.gz")):
        raise InputError(f"{out} is not the name of a GraphML file. End it in .graphml or .graphml.gz.")
    options.protect([out], overwrite)

    from speakergraph.emotion.graphs import corpus_graph
    from speakergraph.emotion.inputs import load_corpus
    from speakergraph.graph.statistics import graph_statistics
    from speakergraph.report.comparison_tables import graph_table
    from speakergraph.report.graphml import write_graphml
    from speakergraph.report.terminal import print_table

    corpus = load_corpus(inputs, **options.reading(context))
    if not corpus.lengths.any():
        raise InputError(f"{corpus.source} has no row with a usable input, so it has no graph.")
    data = corpus_graph(corpus) if k is None else corpus_graph(corpus, k)
    write_graphml(data, corpus, out)
    print_table(f"The graph in {out}", graph_table(graph_statistics(data)))
