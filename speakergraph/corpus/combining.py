"""Several labelled corpora as one, whose emotions are all of theirs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus, CorpusWriter
from speakergraph.corpus.headers import USUAL_EMOTIONS
from speakergraph.errors import InputError, some

_LEAST_SHARED_RANGE = 0.4
_MOST_APART_ODDS = 5
APART = " APART"  # no label has capitals


def combine(corpora: Sequence[Corpus], numbers: Sequence[int], **fields: Any) -> Corpus:
    """Join the rows of ``corpora``, whose features must be of one kind.

    A corpus of one emotion, such as everyday speech, gets a class of its own, named with ``APART``, if others
    show that emotion too. As one class with theirs, it would teach that any unfamiliar room means neutral.

    Args:
        corpora: Their speakers stay apart, even under one name.
        numbers: For each, what the column ``corpus`` is to hold. Copies of one corpus share a number.
        **fields: The result's ``front_end``, and any other of its fields that all have in common.
    """
    labels = [np.asarray(corpus.y) for corpus in corpora]
    if len({y.ndim for y in labels}) > 1:
        several = next(corpus.source for corpus, y in zip(corpora, labels, strict=True) if y.ndim == 2)
        raise InputError(
            f"{several} has a column for each emotion, but not all the corpora do. Label them alike."
        )
    if any(corpus.rated for corpus in corpora):
        _check_scales(corpora)
    spelling: dict[str, str] = {}  # "angry" in one corpus is "anger" in another
    names = [
        [spelling.setdefault(USUAL_EMOTIONS.get(name, name), name) for name in c.emotions] for c in corpora
    ]
    among_others = {name for own in names if len(own) > 1 for name in own}
    if labels[0].ndim == 1:
        names = [[own[0] + APART] if len(own) == 1 and own[0] in among_others else own for own in names]
    emotions = (
        sorted({name for own in names for name in own}) if labels[0].ndim == 1 else list(spelling.values())
    )
    y = [
        np.array([*map(emotions.index, own), -1])[y]
        if y.ndim == 1
        else pd.DataFrame(y, columns=own).reindex(columns=emotions).to_numpy(np.float32)
        for own, y in zip(names, labels, strict=True)
    ]
    tables = [
        corpus.table[["id", "split", "note"]].assign(
            speaker=(f"{place}/" + corpus.table["speaker"]).where(corpus.table["speaker"] != "", ""),
            corpus=number,
        )
        for place, (corpus, number) in enumerate(zip(corpora, numbers, strict=True))
    ]
    voices = [corpus.voice for corpus in corpora if corpus.voice is not None]
    widths = {name: width for corpus in corpora for name, width in corpus.widths.items()}
    with CorpusWriter(None, widths, source=" and ".join(dict.fromkeys(c.source for c in corpora))) as writer:
        for corpus in corpora:
            for row in range(len(corpus)):
                writer.add(corpus.modalities(row), name=f"row {row + 1} of {corpus.source}")
        voice = np.concatenate(voices) if len(voices) == len(corpora) else None
        fields |= {"emotions": emotions, "y": np.concatenate(y), "rated": corpora[0].rated}
        return writer.finish(pd.concat(tables), voice=voice, **fields)


def merged_emotions(classes: Sequence[str]) -> list[str]:
    """The emotions that ``classes`` stand for."""
    return [name for name in classes if not name.endswith(APART)]


def merged_probabilities(probabilities: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Add each class that was kept apart to its emotion: ``[N, classes]`` to ``[N, emotions]``.

    It counts for at most five times the emotion's own probability. Sounding like everyday speech then makes
    neutral likelier, but cannot overrule plain anger in a room that is merely new.
    """
    if (emotions := merged_emotions(classes)) == list(classes):
        return probabilities
    merged = probabilities[:, [classes.index(name) for name in emotions]]
    for name, apart in zip(classes, probabilities.T, strict=True):
        if name.endswith(APART):
            own = merged[:, emotions.index(name.removesuffix(APART))]
            own += np.minimum(apart, _MOST_APART_ODDS * own)
    return merged / merged.sum(axis=1, keepdims=True)


def _check_scales(corpora: Sequence[Corpus]) -> None:
    if plain := [corpus.source for corpus in corpora if not corpus.rated]:
        raise InputError(f"{plain[0]} has emotions, but another corpus has ratings. Label them alike.")
    rows = pd.concat(
        [pd.DataFrame(corpus.y, columns=corpus.emotions) for corpus in corpora], keys=range(len(corpora))
    )
    least, most = rows.groupby(level=0).min(), rows.groupby(level=0).max()
    for name in rows.columns[most.min() - least.max() < _LEAST_SHARED_RANGE * (most.max() - least.min())]:
        ranges = (
            f"{least[name][at]:g} to {most[name][at]:g} in {corpus.source}"
            for at, corpus in enumerate(corpora)
        )
        raise InputError(
            f"{name} seems to be on several scales: {some(dict.fromkeys(ranges))}. Put it on one."
        )


def row_weights(corpus: Corpus) -> np.ndarray:
    """``[N]`` with a mean of 1, so that a corpus counts by the square root of its rows of each emotion.

    Equal weights would let the largest corpus drown the rest, and equal corpora a tiny one be learnt by
    heart.
    """
    y = np.asarray(corpus.y)
    groups = pd.DataFrame({"corpus": corpus.table["corpus"], "y": y if y.ndim == 1 else 0})
    weights = groups.groupby(["corpus", "y"])["y"].transform("size").to_numpy() ** -0.5
    return (weights / weights.mean()).astype(np.float32)


def rival_emotions(corpus: Corpus) -> np.ndarray:
    """``[N, C]``: the emotions that each row's label was chosen among, which are those of its corpus.

    A corpus of one emotion, such as everyday speech, is told from all the others.
    """
    numbers = corpus.table["corpus"].to_numpy()
    shown = np.zeros((numbers.max() + 1, len(corpus.emotions) + 1), bool)
    shown[numbers, corpus.y] = True
    shown = shown[:, :-1]
    is_single = shown.sum(axis=1) == 1
    return (shown | is_single[:, None] | shown[is_single].any(axis=0))[numbers]
