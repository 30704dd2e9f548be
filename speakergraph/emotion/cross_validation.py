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
from speakergraph.emotion.scoring import Answers, score
from speakergraph.emotion.settings import choose_settings, not_applicable
from speakergraph.emotion.study import Study
from speakergraph.errors import InputError
from speakergraph.storage import StrPath, write_json

logger = logging.getLogger(__name__)

KIND = "cross-validation"
DEFAULT_PARTS = 10


class CrossValidation(NamedTuple):
    """The outcome of :func:`cross_validate`.

    Attributes:
        predictions: What ``predict`` gives for each input row, from the run that never met its speaker; then
            the number of its ``part``, and its true label as ``emotion``, or else as ``true_<name>``.
        scores: What ``evaluate`` gives, for all those predictions pooled; the ``interval`` of the UAR or
            concordance over speakers; and under ``parts``, each part's speakers and score.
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
        out: A folder for the runs, ``predictions.csv``, ``scores.json``, and what ``Comparison.load``
            reads for a report. Interrupted work in it is resumed.
        model: As for :class:`EmotionRecognizer`; so are ``preset`` and ``settings``.
    """
    chosen = choose_settings(model, preset, settings)
    corpus, folder = labelled_corpus(inputs), None if out is None else Path(out)
    if reason := not_applicable(model, corpus):
        raise InputError(f"{model} cannot be trained on {corpus.source}: {reason}.")
    study = Study(held_out_splits(corpus, parts), preset, settings)
    identity = work_folder.identity_of(corpus, {**asdict(chosen), "parts": len(study.splits)})
    with work_folder.claimed(folder, KIND, identity) if folder else nullcontext():
        recognizers = study.fit(model, chosen.seed, folder)
        outcome = study.network_outcome(recognizers)
        comparison = study.comparison({model: [outcome]}, {})
        tables, summaries, measure = [], [], "concordance" if corpus.rated else "uar"
        for part, (recognizer, rows) in enumerate(zip(recognizers, study.rows, strict=True), start=1):
            test = corpus.select(rows)
            tables.append(recognizer.predict(test).set_index(rows).assign(part=part))
            scores = score(test, _answers(tables[-1], recognizer))
            speakers = sorted(set(test.table["speaker"]))
            summaries.append(
                {"part": part, "speakers": speakers} | {key: scores[key] for key in ("count", measure)}
            )
        interval = comparison.results["systems"][model]["interval"]
        result = CrossValidation(
            _for_every_row(pd.concat(tables), corpus),
            {**outcome["scores"], "interval": interval, "parts": summaries},
        )
        if folder:
            write_table(result.predictions, folder / "predictions.csv")
            write_json(folder / "scores.json", result.scores)
            comparison.save(folder)
    return result


def held_out_splits(corpus: Corpus, parts: int) -> list[Corpus]:
    """The corpus with each part of its speakers as test in turn, and valid speakers drawn from the rest."""
    part_of, splits = speaker_parts(corpus, parts), []
    for part in range(1, part_of.max() + 1):
        split = np.select([part_of == 0, part_of == part], ["none", "test"], "train")
        table, source = corpus.table.assign(split=split), f"{corpus.source} without part {part}"
        splits.append(
            replace(split_corpus(replace(corpus, table=table, source=source)), source=corpus.source)
        )
    return splits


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


def _answers(predictions: pd.DataFrame, recognizer: EmotionRecognizer) -> Answers:
    chances = predictions[["p_" * (not recognizer.rated_) + name for name in recognizer.emotions_]].to_numpy()
    return Answers(recognizer.decide(chances), chances)


def _true_labels(corpus: Corpus) -> pd.DataFrame:
    y = np.asarray(corpus.y)
    if y.ndim == 1:
        return pd.DataFrame({"emotion": pd.Series(corpus.emotions).reindex(y).to_numpy()})
    labels = pd.DataFrame(y, columns=corpus.emotions).add_prefix("true_")
    return labels if corpus.rated else labels.astype("Int64")


def _for_every_row(predictions: pd.DataFrame, corpus: Corpus) -> pd.DataFrame:
    table = predictions.astype({"part": "Int64"}).reindex(corpus.table.index)
    table[corpus.identifying] = corpus.table[corpus.identifying]
    notes = corpus.table["note"].where(table["part"].notna(), "left out")
    table = pd.concat([table.drop(columns="note", errors="ignore"), _true_labels(corpus)], axis=1)
    return table.assign(note=notes) if (notes != "").any() else table
