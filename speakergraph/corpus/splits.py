"""Train, valid and test parts that share no speaker."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.identity import found_among, is_recorded, sketches
from speakergraph.corpus.labels import shown_labels
from speakergraph.corpus.spelling import likely_typos
from speakergraph.errors import InputError, refuse, some

logger = logging.getLogger(__name__)

PARTS = ("train", "valid", "test")
HELD_OUT_SHARE = 0.15
FEWEST_ROWS, FEWEST_ROWS_A_CLASS = 5, 2
_DRAWS = 50


def with_splits(
    corpus: Corpus, seed: int = 0, groups: np.ndarray | None = None, parts: Sequence[str] = ("valid", "test")
) -> Corpus:
    """Return ``corpus`` with every row in train, valid, test or none.

    Given parts are kept. A row without one follows its speaker, or else joins train. A missing part takes
    15% of train's speakers; the draw does not depend on the order of the rows. A held-out row whose recording
    is also in an earlier part is left out.

    Args:
        corpus: The corpus. It is not changed.
        seed: Fixes the draw.
        groups: ``[N]`` stand-in speakers, such as clusters of voices, for the rows that have no speaker.
            By default such a row goes with the other rows of its recording.
        parts: The parts to draw if they are missing.

    Raises:
        InputError: A speaker is in two given parts, train lacks an emotion, a name seems misspelt, or
            speakers or their rows are too few.
    """
    refuse([f"{corpus.source}: {obstacle}" for obstacle in obstacles(corpus)])
    if overlap := shared_speakers(corpus.table):
        logger.warning("%s: %s. The parts share no video, and are kept.", corpus.source, overlap)
    speakers = _speakers(corpus, groups)
    given = corpus.table["split"].to_numpy(object)
    in_part = np.isin(given, PARTS)
    part_of = dict(zip(speakers[in_part], given[in_part], strict=True))
    split = np.array(
        [part or part_of.get(who, "train") for part, who in zip(given, speakers, strict=True)], object
    )
    if in_part.any() and (blank := int((given == "").sum())):
        logger.info("%d rows have no split: they follow their speaker, or else join train.", blank)
    usable = (corpus.lengths > 0) & (corpus.labelled | (corpus.y is None))
    if not (usable & (split == "train")).any():
        raise InputError(
            f"{corpus.source} has no row to train on: one needs an input, a label and the split train."
        )
    classes = class_table(corpus) & usable[:, None]
    if missing := [part for part in parts if not (usable & (split == part)).any()]:
        if groups is None and (corpus.table["speaker"] == "").any():
            logger.warning("Rows with no speaker are split by recording, so one voice may be in two parts.")
        split = _draw(corpus.source, split, speakers, usable, classes, missing, seed)
    split[_leaked(corpus, split)] = "none"
    for part in ["train", *missing] if missing else ():
        if (count := int((usable & (split == part)).sum())) < fewest_rows(corpus):
            raise InputError(
                f"{corpus.source}: drawn by speaker, {part} would have {count} rows, "
                f"and under {fewest_rows(corpus)} "
                "mean nothing. Name each row's speaker in a column called speaker, or add recordings."
            )
    corpus = replace(corpus, table=corpus.table.assign(split=split.astype(str)))
    refuse([f"{corpus.source}: {obstacle}" for obstacle in _unseen_emotions(corpus)])
    return corpus


def fewest_rows(corpus: Corpus) -> int:
    """How many rows a part needs for a score to mean anything."""
    return max(FEWEST_ROWS, FEWEST_ROWS_A_CLASS * len(corpus.emotions))


def _leaked(corpus: Corpus, split: np.ndarray) -> np.ndarray:
    """The valid and test rows whose recordings an earlier part has too, under any name."""
    leaked = np.zeros(len(corpus), bool)
    if (recorded := is_recorded(corpus)).any():
        rows = sketches(corpus)
        for earlier in (1, 2):
            held = recorded & (split == PARTS[earlier])
            leaked[held] = found_among(rows[held], rows[np.isin(split, PARTS[:earlier])])
    if leaked.any():
        names = some(corpus.table["id"][leaked], 3)
        logger.warning(
            "%d held-out rows are left out, as their recordings are learnt from: %s.", leaked.sum(), names
        )
    return leaked


def obstacles(corpus: Corpus) -> list[str]:
    """What in the labels and the given parts would stop training, each with its remedy."""
    overlap = shared_speakers(corpus.table)
    # CMU-MOSEI's standard folds go by video. Where the true speakers are known, they cross them.
    if not overlap or ("video_id" in corpus.table and not shared_speakers(corpus.table, "video_id")):
        return likely_typos(corpus) or _unseen_emotions(corpus)
    leak = (
        f"{overlap}. Put each speaker in one part, or remove the split column to have the parts drawn by "
        "speaker. If the overlap is meant, give them another name in each part."
    )
    return [leak, *(likely_typos(corpus) or _unseen_emotions(corpus))]


def _unseen_emotions(corpus: Corpus) -> list[str]:
    split = corpus.table["split"].to_numpy(object)
    classes = class_table(corpus) & (corpus.lengths > 0)[:, None]
    trains = (split == "train") | (split == "")
    if corpus.rated and corpus.y is not None and trains.any():
        distinct = pd.DataFrame(np.where(classes, corpus.y, np.nan)[trains]).nunique().to_numpy()
        return [
            f"the rating {name} has {'one value' if count else 'no value'} in the usable rows of train, so "
            "it cannot be learnt. Leave it out of `ratings`, or move other speakers to train."
            for name, count in zip(corpus.emotions, distinct, strict=True)
            if count < 2
        ]
    unseen = classes[split != "none"].any(axis=0) & ~classes[trains].any(axis=0)
    if not unseen.any() or not trains.any():
        return []
    return [
        f"no usable row in train has the emotion {some(np.array(corpus.emotions)[unseen])}, so it cannot be "
        "learnt. Check its spelling, move a speaker who shows it to train, or remove its rows."
    ]


def shared_speakers(table: pd.DataFrame, column: str = "speaker") -> str:
    """A phrase that names the speakers who are in more than one part, or an empty string."""
    rows = table[table["split"].isin(PARTS) & (table[column] != "")].drop_duplicates([column, "split"])
    shared = rows[rows.duplicated(column, keep=False)].groupby(column)["split"].agg(" and ".join)
    names = [f"{speaker} ({parts})" for speaker, parts in shared.items()]
    return f"the same speaker is on both sides of the split: {some(names, 20)}" if names else ""


def _speakers(corpus: Corpus, groups: np.ndarray | None) -> np.ndarray:
    table = corpus.table
    stand_ins = table.get("clip", table["id"]).where(lambda clip: clip != "", table["id"])
    return np.array(
        [
            f"speaker {speaker}" if speaker else f"unknown {stand_in}"
            for speaker, stand_in in zip(
                table["speaker"], stand_ins if groups is None else groups, strict=True
            )
        ],
        object,
    )


def class_table(corpus: Corpus) -> np.ndarray:
    """``[N, C]``, whether each row shows each emotion, or has each rating."""
    if corpus.y is None:
        return np.zeros((len(corpus), 0), bool)
    return shown_labels(corpus.y, len(corpus.emotions), corpus.rated)


def _draw(
    source: str,
    split: np.ndarray,
    speakers: np.ndarray,
    usable: np.ndarray,
    classes: np.ndarray,
    missing: list[str],
    seed: int,
) -> np.ndarray:
    """Move speakers from train to the ``missing`` parts, by the first draw that covers the classes best."""
    train = split == "train"
    codes, _ = pd.factorize(speakers, sort=True)
    pool = np.unique(codes[train & usable])
    if len(pool) <= len(missing):
        raise InputError(
            f"{source} has {len(pool)} speaker{'s' * (len(pool) != 1)} to train on, too few to hold out "
            f"{' and '.join(missing)} speakers too. At least {len(missing) + 1} are needed."
        )
    size = max(1, round(HELD_OUT_SHARE * len(pool)))
    generator = np.random.default_rng(seed)
    draws = [
        generator.permutation(pool)[: size * len(missing)].reshape(-1, size).copy() for _ in range(_DRAWS)
    ]

    def coverage(draw: np.ndarray) -> tuple[int, int]:
        kept = classes[train & ~np.isin(codes, draw)].any(axis=0).sum()
        return kept, sum(classes[train & np.isin(codes, held)].any(axis=0).sum() for held in draw)

    split = split.copy()
    for part, held in zip(missing, max(draws, key=coverage), strict=True):
        split[train & np.isin(codes, held)] = part
        logger.info("No %s part was given: drew %d of %d speakers for it.", part, size, len(pool))
    return split
