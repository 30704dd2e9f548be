"""Cross-validation by speaker, for corpora too small to spare a test part."""

import logging
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.table_writing import write_table
from speakergraph.emotion import work_folder
from speakergraph.emotion.graphs import speaker_numbers, split_corpus
from speakergraph.emotion.inputs import Source, labelled_corpus
from speakergraph.emotion.recognizer import EmotionRecognizer
from speakergraph.emotion.settings import choose_settings, not_applicable
from speakergraph.errors import InputError
from speakergraph.metrics.emotion import emotion_metrics
from speakergraph.storage import StrPath, write_json

logger = logging.getLogger(__name__)

KIND = "cross-validation"
DEFAULT_PARTS = 10


class CrossValidation(NamedTuple):
    """The outcome of :func:`cross_validate`.

    Attributes:
        predictions: What ``predict`` gives for each input row, from the run that never met its speaker, and
            the number of its ``part``.
        scores: ``emotion_metrics`` of all those predictions pooled; under ``conditions``, also of predicting
            each row alone; and under ``parts``, each part's speakers and UAR.
    """

    predictions: pd.DataFrame
    scores: dict[str, Any]


def cross_validate(
    inputs: Source,
    parts: int = DEFAULT_PARTS,
    out: StrPath | None = None,
    *,
    model: str = "sagmn",
    preset: str = "default",
    **settings: Any,
) -> CrossValidation:
    """Predict each part of the speakers by a run that was trained, stopped and calibrated on the others.

    Args:
        inputs: A labelled corpus. Its own split is ignored, except that ``none`` leaves a row out.
        parts: With as many as there are speakers, or more, one speaker is left out at a time.
        out: A folder for the runs, ``predictions.csv`` and ``scores.json``. Interrupted work in it is
            resumed.
        model: As for :class:`EmotionRecognizer`; so are ``preset`` and ``settings``.
    """
    chosen = choose_settings(model, preset, settings)
    corpus = labelled_corpus(inputs)
    if reason := not_applicable(model, corpus):
        raise InputError(f"{model} cannot be trained on {corpus.source}: {reason}.")
    part_of = speaker_parts(corpus, parts)
    count = int(part_of.max())
    # Drawn before any training, so that an emotion which only one part shows is named at once.
    splits = [split_corpus(_holding_out(corpus, part_of, part)) for part in range(1, count + 1)]

    tables, summaries = [], []
    outcomes: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {"whole speaker": [], "alone": []}
    folder = None if out is None else Path(out)
    with (
        work_folder.claimed(folder, KIND, work_folder.identity_of(corpus, {**asdict(chosen), "parts": count}))
        if folder
        else nullcontext()
    ):
        for part, split in enumerate(splits, start=1):
            logger.info("Part %d of %d", part, count)
            recognizer = EmotionRecognizer(model, preset, **settings).fit(
                split, folder and folder / f"part-{part}"
            )
            rows = np.flatnonzero(split.table["split"] == "test")
            test = corpus.select(rows)
            tables.append(recognizer.predict(test).set_index(rows).assign(part=part))
            whole = tables[-1][[f"p_{emotion}" for emotion in corpus.emotions]].to_numpy()
            for name, chances in zip(
                outcomes, (whole, recognizer.probabilities(test, alone=True)), strict=True
            ):
                outcomes[name].append((recognizer.decide(chances), chances))
            scores = _pooled(test, outcomes["whole speaker"][-1:])
            speakers = sorted(set(test.table["speaker"]))
            summaries.append(
                {"part": part, "speakers": speakers, "count": scores["count"], "uar": scores["uar"]}
            )

        predictions = pd.concat(tables)
        scored = corpus.select(predictions.index.to_numpy())
        conditions = {name: _pooled(scored, outcome) for name, outcome in outcomes.items()}
        result = CrossValidation(
            _for_every_row(predictions, corpus),
            {**conditions["whole speaker"], "conditions": conditions, "parts": summaries},
        )
        if folder:
            write_table(result.predictions, folder / "predictions.csv")
            write_json(folder / "scores.json", result.scores)
    return result


def speaker_parts(corpus: Corpus, parts: int) -> np.ndarray:
    """Return each row's part, from 1, or 0 if it is left out. Speakers are dealt out, largest first."""
    kept = (corpus.table["split"] != "none").to_numpy()
    usable = kept & corpus.labelled & (corpus.lengths > 0)
    if unnamed := (usable & (corpus.table["speaker"] == "").to_numpy()).sum():
        if corpus.voice is None:
            raise InputError(
                f"{corpus.source} has {unnamed:,} rows with no speaker and no voice. Name their speakers."
            )
        logger.warning(
            "%d rows have no speaker and are grouped by voice, so one person may be in two parts.", unnamed
        )
    speaker = np.unique(speaker_numbers(corpus), return_inverse=True)[1]
    sizes = np.bincount(speaker, usable)
    speakers = np.count_nonzero(sizes)
    parts = min(parts, int(speakers))
    if parts < 2 or speakers - -(-speakers // parts) < 2:
        raise InputError(
            f"{corpus.source} has {speakers} speakers, and holding out one of {parts} parts must leave "
            "two: one to train on and one to stop by. Add parts or speakers."
        )
    turn = np.argsort(-sizes, kind="stable").argsort()
    return np.where(kept, turn[speaker] % parts + 1, 0)


def _holding_out(corpus: Corpus, part_of: np.ndarray, part: int) -> Corpus:
    split = np.select([part_of == 0, part_of == part], ["none", "test"], "train")
    return replace(
        corpus, table=corpus.table.assign(split=split), source=f"{corpus.source} without part {part}"
    )


def _pooled(corpus: Corpus, outcomes: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, Any]:
    decisions, probabilities = map(np.concatenate, zip(*outcomes, strict=True))
    return emotion_metrics(np.asarray(corpus.y), decisions, probabilities, corpus.emotions)


def _for_every_row(predictions: pd.DataFrame, corpus: Corpus) -> pd.DataFrame:
    table = predictions.astype({"part": "Int64"}).reindex(corpus.table.index)
    table[corpus.identifying] = corpus.table[corpus.identifying]
    notes = corpus.table["note"].where(table["part"].notna(), "left out")
    table = table.drop(columns="note", errors="ignore")
    return table.assign(note=notes) if (notes != "").any() else table
