"""What a run learns from: the train and valid parts of one corpus or several, and augmented copies."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from speakergraph.audio.augmentation import Augmentation
from speakergraph.corpus.combining import combine
from speakergraph.corpus.corpus import Corpus
from speakergraph.emotion.graphs import found_speakers, split_corpus
from speakergraph.emotion.inputs import Source, labelled_corpus
from speakergraph.emotion.scoring import LEARNT_PARTS
from speakergraph.errors import InputError
from speakergraph.features.front_ends import same_features
from speakergraph.features.rehearing import reheard


def training_corpora(inputs: Source | Sequence[Source], **options: Any) -> list[Corpus]:
    """Read one labelled corpus, or a list of them. ``options`` go to :func:`load_corpus`."""
    sources = inputs if isinstance(inputs, list | tuple) and inputs else [inputs]
    return [labelled_corpus(source, **options) for source in sources]  # type: ignore[arg-type]


def learnt_parts(corpus: Corpus) -> Corpus:
    """The train and valid rows, drawn by speaker where they are not given."""
    corpus = split_corpus(corpus)
    return corpus.select(corpus.table["split"].isin(LEARNT_PARTS).to_numpy())


def training_set(corpora: Sequence[Corpus], copies: int, augmentation: Augmentation, device: str) -> Corpus:
    """Join the ``corpora``, and as many augmented ``copies`` of each one's train part."""
    if len(corpora) == 1 and not copies:
        return corpora[0]
    front_end = _shared_front_end(corpora)
    named = [replace(corpus, table=corpus.table.assign(speaker=found_speakers(corpus))) for corpus in corpora]
    heard = [(number, corpus) for number, corpus in enumerate(named) if any(corpus.clips())]
    if copies and not heard:
        raise InputError(
            f"{corpora[0].source} names no audio files, so it cannot be augmented. Leave out `augment`."
        )
    parts = list(enumerate(named)) + [
        (number, _augmented(corpus, copy, augmentation, device))
        for copy in range(1, copies + 1)
        for number, corpus in heard
    ]
    return combine([corpus for _, corpus in parts], [number for number, _ in parts], front_end=front_end)


def _shared_front_end(corpora: Sequence[Corpus]) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    for corpus in corpora:
        for part, settings in corpus.front_end.items():
            if not same_features(part, shared.setdefault(part, settings), settings):
                raise InputError(
                    f"{corpus.source} has other {part} features than the corpora before it. "
                    "Give their manifests, or prepare them alike."
                )
    if not all("speech" in corpus.front_end for corpus in corpora if "audio" in corpus.front_end):
        shared.pop("speech", None)
    return shared


def _augmented(corpus: Corpus, copy: int, augmentation: Augmentation, device: str) -> Corpus:
    """The train rows again. Each speaker is put in one scene, and so is like a new speaker in a new place."""
    is_wanted = (corpus.table["split"] == "train").to_numpy() & corpus.labelled & corpus.present["audio"]
    corpus = corpus.select(is_wanted & np.array([clip is not None for clip in corpus.clips()]))
    names = corpus.table["speaker"].where(corpus.table["speaker"] != "", corpus.table["id"])
    scenes = [zlib.crc32(f"{name} {copy}".encode(errors="replace")) for name in names]
    return reheard(corpus, corpus.front_end, device, augmentation, scenes)
