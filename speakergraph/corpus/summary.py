"""What a corpus holds, in a few lines."""

from collections.abc import Iterable

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.ratings import kept_ratings
from speakergraph.corpus.splits import class_table, obstacles
from speakergraph.errors import some


def summary(corpus: Corpus) -> dict[str, str]:
    """Headings with their text: counts, and anything that would stop training."""
    table = corpus.table
    known = table["speaker"][table["speaker"] != ""]
    unknown, unlabelled = len(table) - len(known), int((~corpus.labelled).sum())
    emotions = list(zip(corpus.emotions, class_table(corpus).sum(axis=0), strict=False))
    lines = {
        "utterances": f"{len(corpus):,} ({corpus.lengths.sum():,} steps)",
        "speakers": f"{known.nunique():,}" + (f"; not given in {unknown:,} rows" if unknown else ""),
        "modalities": ", ".join(f"{name} ({width} wide)" for name, width in corpus.widths.items()),
        "emotions": ""
        if corpus.rated
        else _counts([*emotions, *[("no label", unlabelled)] * bool(unlabelled)]),
        "ratings": some(
            (
                f"{name} {values.count():,} ({values.min():g} to {values.max():g})"
                for name, values in table[kept_ratings(table)].items()
            ),
            30,
        ),
        "split": _counts(table["split"].replace("", "not given").value_counts().items()),
        "marked": _counts(table["note"][table["note"] != ""].value_counts().items()),
        "to mend": " ".join(obstacles(corpus)),
    }
    return {name: text for name, text in lines.items() if text}


def _counts(counts: Iterable[tuple[object, int]]) -> str:
    return some((f"{name} {count:,}" for name, count in counts), 30)
