"""From a corpus to its graph, whole or as the separate calls of a condition."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice

import numpy as np
import pandas as pd
import torch

from speakergraph.corpus.combining import rival_emotions, row_weights
from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.splits import with_splits
from speakergraph.emotion.settings import Settings
from speakergraph.graph.build import unconnected_graph
from speakergraph.graph.data import UtteranceGraph
from speakergraph.graph.edges import connect
from speakergraph.voice.campplus_encoder import is_campplus
from speakergraph.voice.clustering import find_speakers


@dataclass(frozen=True)
class Utterances:
    """The rows of a corpus that have any input, ready to be joined by edges in several ways.

    Attributes:
        nodes: Their features, shared with the corpus, and labels.
        ids: Their speakers' names, empty where unknown.
        voice: ``[N, d]`` voice embeddings, if the corpus has them.
        by_campplus: Whether CAM++ made those.
        ratings: The names of the labels, if they are ratings.
    """

    nodes: UtteranceGraph
    ids: pd.Series
    voice: np.ndarray | None
    by_campplus: bool
    ratings: Sequence[str] = ()

    @classmethod
    def of(cls, corpus: Corpus) -> "Utterances":
        corpus = corpus.select(corpus.lengths > 0)
        with warnings.catch_warnings(action="ignore"):  # the maps are read-only, and only read
            x = {name: torch.from_numpy(steps) for name, steps in corpus.features.items()}
        nodes = unconnected_graph(x, torch.from_numpy(corpus.start), torch.from_numpy(corpus.lengths))
        nodes.present = torch.from_numpy(np.stack([corpus.present[name] for name in x], axis=1))
        nodes.y = None if corpus.y is None else torch.from_numpy(corpus.y)
        if corpus.y is not None and "corpus" in corpus.table:
            nodes.weight = torch.from_numpy(row_weights(corpus))
            nodes.rivals = torch.from_numpy(rival_emotions(corpus)) if corpus.y.ndim == 1 else None
        ratings = corpus.emotions if corpus.rated else ()
        return cls(nodes, corpus.table["speaker"], corpus.voice, has_campplus_voices(corpus), ratings)

    @cached_property
    def speaker(self) -> np.ndarray:
        """``[N]`` speaker numbers."""
        return _speaker_numbers(self.ids, self.voice, self.by_campplus)

    def without_ids(self) -> "Utterances":
        """The same utterances, with speakers found from their voices."""
        return replace(self, ids=pd.Series("", index=self.ids.index))

    def graph(self, settings: Settings, call: np.ndarray | None = None) -> UtteranceGraph:
        """Join the utterances by edges. With ``call [N]``, as if each call had been given by itself."""
        speaker, k, between = torch.from_numpy(self.speaker), settings.k, settings.between_speakers
        voice = None if self.voice is None else torch.from_numpy(self.voice)
        data = copy.copy(self.nodes)
        data.batch = None if call is None else torch.from_numpy(call).unique(return_inverse=True)[1]
        return connect(data, speaker, voice, k, between)

    def alone(self, settings: Settings) -> UtteranceGraph:
        """The graph in which no utterance learns anything of another."""
        # SaGMN's dense adjacencies would link the voices again; P-AMFN reads only the clip's own.
        voice = (
            torch.from_numpy(self.voice) if self.voice is not None and settings.model == "p-amfn" else None
        )
        return connect(copy.copy(self.nodes), None, voice, k=0)


def has_campplus_voices(corpus: Corpus) -> bool:
    """Format 1 recorded no voice encoder, and always used GhostVLAD."""
    return is_campplus(corpus.front_end.get("voice"))


def speaker_numbers(corpus: Corpus) -> np.ndarray:
    """Number the speakers. Rows with no id are grouped by voice; with no voice either, they stand alone."""
    return _speaker_numbers(corpus.table["speaker"], corpus.voice, has_campplus_voices(corpus))


def _speaker_numbers(ids: pd.Series, voice: np.ndarray | None, by_campplus: bool) -> np.ndarray:
    numbers, unknown = pd.factorize(ids, sort=True)[0].astype(np.int64), (ids == "").to_numpy()
    numbers[unknown] = len(ids) + np.flatnonzero(unknown)
    if voice is not None and (heard := unknown & voice.any(axis=1)).sum() > 1:
        numbers[heard] = 2 * len(ids) + find_speakers(voice[heard], by_campplus)
    return numbers


def found_speakers(corpus: Corpus) -> pd.Series:
    """Each row's speaker: as given, or else ``voice 1``, ``voice 2`` and so on, in order of appearance.

    It stays empty for a row whose voice is unknown.
    """
    ids = corpus.table["speaker"].copy()
    unnamed = (ids == "").to_numpy() & (corpus.lengths > 0)
    if corpus.voice is not None:
        unnamed &= corpus.voice.any(axis=1)
    elif len(corpus) > 1 or not corpus.present.get("audio", unnamed[:0]).any():
        return ids
    found, taken = pd.factorize(speaker_numbers(corpus.select(unnamed)))[0], set(ids)
    free = (name for number in count(1) if (name := f"voice {number}") not in taken)
    ids[unnamed] = np.array(list(islice(free, found.max(initial=-1) + 1)), str)[found]
    return ids


def uses_voices(ids: pd.Series, settings: Settings, alone: bool) -> bool:
    """Whether voice embeddings could change the predictions for rows with these speaker ``ids``."""
    if settings.model == "p-amfn":
        return True
    if alone or len(ids) == 1:
        return False
    if (ids == "").any() or settings.layers.get("adjacency", "sparse") != "sparse":
        return True
    # Other speakers only make up what a speaker lacks of k. The margin is for rows that prove to be silent.
    return settings.between_speakers and ids.nunique() > 1 and ids.value_counts().min() <= 1.25 * settings.k


def split_corpus(corpus: Corpus) -> Corpus:
    """Give every row its part: the same for any model and seed, with unnamed speakers found by voice."""
    unnamed = corpus.voice is not None and (corpus.table["speaker"] == "").any()
    groups = speaker_numbers(corpus) if unnamed else None
    return with_splits(corpus, groups=groups)


def corpus_graph(corpus: Corpus, k: int = 48) -> UtteranceGraph:
    """Return the graph of the rows of ``corpus`` that have any input, with similar voices linked too."""
    return Utterances.of(replace(corpus, y=None) if corpus.rated else corpus).graph(
        Settings(k=k, between_speakers=True)
    )
