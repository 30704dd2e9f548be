"""The conditions in which an utterance may be predicted. A graph that helps in one can harm in another."""

import copy
from functools import partial

import numpy as np
import pandas as pd

from speakergraph.emotion.graphs import Utterances
from speakergraph.emotion.settings import Settings
from speakergraph.graph.data import UtteranceGraph

FEW_MIXED_CALLS = 6
LEVELS = 5


def evaluation_graphs(utterances: Utterances, settings: Settings) -> dict[str, UtteranceGraph]:
    """The five conditions, less ``no ids`` without voices and ``one emotion`` for multi-label corpora.

    In place of ``one emotion``, each rating has one in which speakers keep to a fifth of its values.
    """
    dealer = _Dealer(utterances, seed=0)
    graphs = {"whole speaker": utterances.graph(settings)}
    if utterances.voice is not None:
        graphs["no ids"] = utterances.without_ids().graph(settings)
    graphs["alone"] = utterances.alone(settings)
    if utterances.nodes.y.dim() == 1:
        graphs["one emotion"] = utterances.graph(settings, dealer.by_emotion())
    for at, name in enumerate(utterances.ratings):
        graphs[f"one level of {name}"] = utterances.graph(settings, dealer.of_rating(at).by_emotion())
    graphs["few mixed"] = utterances.graph(settings, dealer.at_random(FEW_MIXED_CALLS))
    return graphs


def rehearsal_graphs(
    utterances: Utterances, settings: Settings
) -> tuple[list[UtteranceGraph], list[UtteranceGraph]]:
    """The neighbourhoods in which the speaker gate learns when to trust neighbours.

    Returns:
        Graphs of random shares of each speaker, and graphs staged so that one or two emotions, or
        levels of a rating, prevail.
    """
    dealer, graph = _Dealer(utterances, settings.seed + 1), partial(utterances.graph, settings)
    natural = [graph()] * 3 + [graph(dealer.at_random(calls)) for calls in (2, 3, 5, 6, 7, 10, 20)]
    natural.append(utterances.alone(settings))
    dealers = [dealer] if dealer.y.ndim == 1 else map(dealer.of_rating, range(len(utterances.ratings)))
    return natural, [graph(calls) for each in dealers for calls in each.staged()]


class _Dealer:
    """Deals each speaker's utterances out to calls, in a way that does not depend on row order."""

    def __init__(self, utterances: Utterances, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.order = utterances.nodes.fingerprint.numpy().argsort(kind="stable")
        self.speaker = np.empty_like(self.order)
        self.speaker[self.order] = pd.factorize(utterances.speaker[self.order])[0]
        self.y, self.is_rated = utterances.nodes.y.numpy(), bool(utterances.ratings)

    @property
    def kinds(self) -> int:
        return int(self.y.max()) + 1

    def of_rating(self, at: int) -> "_Dealer":
        """A dealer whose emotions are the levels of one rating. A missing value gets any level."""
        values, dealer = self.y[:, at], copy.copy(self)
        known = ~np.isnan(values)
        edges = np.quantile(values[known], np.arange(1, LEVELS) / LEVELS) if known.any() else []
        dealer.y = np.where(known, np.searchsorted(edges, values), self.at_random(LEVELS))
        return dealer

    def staged(self) -> list[np.ndarray]:
        """Several ways to deal in which one or two emotions prevail."""
        staged = [self.by_emotion(), 3 * self.by_emotion() + self.at_random(3)]
        staged += [self.mostly_one_emotion(stray_share) for stray_share in (0.15, 0.35)]
        # Two levels of a rating make a narrow range only if they are adjacent.
        pairs = (self.y + 1, self.y) if self.is_rated else (self.by_emotion(), self.by_emotion())
        return [*staged, pairs[0] // 2, pairs[1] // 2 * 2 + self.at_random(2)]

    def at_random(self, calls: int) -> np.ndarray:
        """Each call gets an even, random share of every speaker."""
        shuffled = self.random.permutation(self.order)
        call = np.empty_like(shuffled)
        call[shuffled[self.speaker[shuffled].argsort(kind="stable")]] = np.arange(len(call)) % calls
        return call

    def by_emotion(self) -> np.ndarray:
        """In each call every speaker shows one emotion, and speakers differ in which."""
        turns = self.random.permuted(np.tile(np.arange(self.kinds), (self.speaker.max() + 1, 1)), axis=1)
        return turns[self.speaker, self.y]

    def mostly_one_emotion(self, stray_share: float) -> np.ndarray:
        """As :meth:`by_emotion`, but with a share of the utterances sent to other calls."""
        strays = self.at_random(100) < 100 * stray_share
        return (self.by_emotion() + strays * (1 + self.at_random(max(1, self.kinds - 1)))) % self.kinds
