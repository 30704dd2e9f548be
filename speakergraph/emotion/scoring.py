"""Which rows of a corpus a run is scored on, and their labels in the run's terms."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.headers import USUAL_EMOTIONS
from speakergraph.corpus.identity import found_among, is_recorded, sketches
from speakergraph.corpus.splits import PARTS, fewest_rows
from speakergraph.emotion.graphs import split_corpus
from speakergraph.errors import InputError, some
from speakergraph.metrics.emotion import emotion_metrics
from speakergraph.metrics.ratings import rating_metrics

logger = logging.getLogger(__name__)

LEARNT_PARTS = ("train", "valid")


class TooFewRowsError(InputError):
    """A part is too small to be scored."""


class Answers(NamedTuple):
    """A system's ``decisions``, shaped like the labels, and its ``probabilities`` if it has any."""

    decisions: np.ndarray
    probabilities: np.ndarray | None = None


def score(corpus: Corpus, answers: Answers) -> dict[str, Any]:
    """What ``emotion_metrics`` or ``rating_metrics`` gives for the ``answers`` to the rows of ``corpus``."""
    if corpus.rated:
        return rating_metrics(np.asarray(corpus.y), answers.decisions, corpus.emotions)
    return emotion_metrics(np.asarray(corpus.y), *answers, corpus.emotions)


def score_conditions(corpus: Corpus, answers: Mapping[str, Answers]) -> dict[str, Any]:
    """The scores of whole speakers, with those of every condition under ``conditions``."""
    conditions = {name: score(corpus, each) for name, each in answers.items()}
    return {**conditions["whole speaker"], "conditions": conditions}


def parts_learnt(corpus: Corpus, learnt: Mapping[str, np.ndarray], record: Mapping[str, Any]) -> np.ndarray:
    """For each row, ``train`` or ``valid`` if the run had it there, and else an empty string.

    Args:
        corpus: The rows.
        learnt: The sketches of the run's rows in each part. A run of format 1 has none.
        record: The run's settings.
    """
    is_namesake = corpus.table["speaker"].isin(record["speakers"]).to_numpy()
    if "corpus" in record:  # format 1 kept a digest of its input, and its speakers' names
        if _rows_digest(corpus) == record["corpus"]:
            return (
                split_corpus(corpus)
                .table["split"]
                .where(lambda parts: parts.isin(LEARNT_PARTS), "")
                .to_numpy()
            )
        is_same_corpus = 2 * corpus.table["speaker"][is_namesake].nunique() > len(record["speakers"])
        return np.where(
            is_namesake & is_same_corpus,
            corpus.table["split"].where(lambda part: part == "valid", "train"),
            "",
        )
    rows = sketches(corpus)
    found = pd.DataFrame({part: found_among(rows, learnt[part]) for part in LEARNT_PARTS})
    is_found = found.any(axis=1)
    parts = np.select([found[part] for part in LEARNT_PARTS], LEARNT_PARTS, "")
    # Anyone may say "thank you", so a bare transcript counts only if the rest of its speaker's agree.
    speakers = corpus.table["speaker"]
    is_words = ~is_recorded(corpus) & (speakers != "").to_numpy()
    own = found.assign(either=is_found, rows=1).groupby(speakers).transform("sum")
    parts[is_words & found["valid"] & (own["valid"] >= own["train"])] = "valid"
    if not is_found[is_words & ~is_namesake].mean() >= 0.5:  # else the speakers were renamed
        parts[is_words & ~is_namesake & ((own["either"] < 3) | (2 * own["either"] <= own["rows"]))] = ""
    return parts


def scored_rows(corpus: Corpus, split: str, learnt: np.ndarray, seen_speakers: Sequence[str]) -> Corpus:
    """Select one part, without the rows that the run has ``learnt`` from.

    A row with no given part follows its speaker, and is a test row if the run never met them.
    """
    if split not in (*PARTS, "all"):
        raise InputError(f"There is no split '{split}'. Choose one of {', '.join(PARTS)} or all.")
    given, speakers = corpus.table["split"], corpus.table["speaker"]
    own = pd.Series(learnt, dtype=str).mask(learnt == "")
    met = own.fillna(own.groupby(speakers.mask(speakers == "")).transform("min"))
    # Where no test part is given, the run drew one from among the rows that are open to training.
    is_drawn = not given.eq("test").any() and (own.notna().any() or not given.isin(PARTS).any())
    is_open = (given == "") | ((given == "train") & bool(own.notna().any()))
    parts = own.fillna(given.mask(is_open, met.fillna("test" if is_drawn else "train"))).mask(
        given == "none", "none"
    )
    asked = parts != "none" if split == "all" else (parts == split) | (given == split)
    chosen = asked & ~own.eq("train") if split == "all" else parts == split
    if split == "train":
        logger.warning("These are the rows that the run was trained on, so the score says nothing of others.")
    elif left_out := int((asked & ~chosen).sum()):
        logger.warning("%s rows are not scored, as the run learnt from them.", f"{left_out:,}")
    if not chosen.any():
        cause = "that the run did not learn from" if (learnt != "").any() else "at all"
        raise InputError(
            f"{corpus.source} has no {split} rows {cause}. Choose another split, or other recordings."
        )
    if split == "test" and (seen := sorted(set(speakers[chosen]) & set(seen_speakers))):
        logger.warning(
            "The run learnt from speakers named %s; if they are the same, the score flatters it.", some(seen)
        )
    return corpus.select(chosen.to_numpy())


def _rows_digest(corpus: Corpus) -> str:
    labels = np.zeros((len(corpus), 0)) if corpus.y is None else corpus.y.reshape(len(corpus), -1)
    rows = pd.DataFrame(labels).assign(speaker=corpus.table["speaker"].to_numpy(object), steps=corpus.lengths)
    return hashlib.sha256(
        np.sort(pd.util.hash_pandas_object(rows, index=False).to_numpy()).tobytes()
    ).hexdigest()


def relabelled(corpus: Corpus, emotions: Sequence[str], multi_label: bool, rated: bool = False) -> Corpus:
    """Match labels to the run's ``emotions`` by name. What the run does not know becomes unlabelled."""
    if corpus.y is None or (corpus.multi_label, corpus.rated) != (multi_label, rated):
        wanted = "a numeric column for each emotion" if multi_label else "an emotion column"
        wanted = f"the ratings {some(emotions)}" if rated else wanted
        raise InputError(f"To be scored against this run, {corpus.source} needs {wanted}.")
    spelling = {USUAL_EMOTIONS.get(name, name.casefold()): name for name in emotions}
    names = [
        name if name in emotions else spelling.get(USUAL_EMOTIONS.get(name, name.casefold()), name)
        for name in corpus.emotions
    ]
    if unknown := [name for name in names if name not in emotions]:
        logger.warning("The run does not know %s, which is not scored.", some(unknown))
    if corpus.y.ndim == 2:
        columns = dict(zip(names, corpus.y.T, strict=True))
        y = np.stack(
            [columns.get(name, np.full(len(corpus), np.nan, np.float32)) for name in emotions], axis=1
        )
    else:
        y = np.array([*(emotions.index(name) if name in emotions else -1 for name in names), -1])[corpus.y]
    corpus = replace(corpus, y=y, emotions=list(emotions))
    if not (count := int((corpus.labelled & (corpus.lengths > 0)).sum())):
        raise InputError(
            f"No scored row of {corpus.source} has both an input and one of the labels {some(emotions, 12)}."
        )
    if count < fewest_rows(corpus):
        raise TooFewRowsError(
            f"{corpus.source} has {count} rows to score, "
            f"and a score on under {fewest_rows(corpus)} means nothing. "
            "Add rows, or use predict."
        )
    return corpus
