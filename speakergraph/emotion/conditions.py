"""The conditions in which an utterance may be predicted. A graph that helps in one can harm in another."""

from functools import partial

import numpy as np
import pandas as pd

from speakergraph.emotion.graphs import Utterances
from speakergraph.emotion.settings import Settings
from speakergraph.graph.data import UtteranceGraph

FEW_MIXED_CALLS = 6


def evaluation_graphs(utterances: Utterances, settings: Settings) -> dict[str, UtteranceGraph]:
    """The five conditions, less ``no ids`` without voices and ``one emotion`` for multi-label corpora."""
    dealer = _Dealer(utterances, seed=0)
    graphs = {"whole speaker": utterances.graph(settings)}
    if utterances.voice is not None:
        graphs["no ids"] = utterances.without_ids().graph(settings)
    graphs["alone"] = utterances.alone(settings)
    if utterances.nodes.y.dim() == 1:
        graphs["one emotion"] = utterances.graph(settings, dealer.by_emotion())
    graphs["few mixed"] = utterances.graph(settings, dealer.at_random(FEW_MIXED_CALLS))
    return graphs


def rehearsal_graphs(
    utterances: Utterances, settings: Settings
) -> tuple[list[UtteranceGraph], list[UtteranceGraph]]:
    """The neighbourhoods in which the speaker gate learns when to trust neighbours.

    Returns:
        Graphs of random shares of each speaker, and graphs staged so that one or two emotions prevail.
    """
    dealer, graph = _Dealer(utterances, settings.seed + 1), partial(utterances.graph, settings)
    natural = [graph()] * 3 + [graph(dealer.at_random(calls)) for calls in (2, 3, 5, 6, 7, 10, 20)]
    natural.append(utterances.alone(settings))
    if utterances.nodes.y.dim() == 2:
        return natural, []
    staged = [dealer.by_emotion(), 3 * dealer.by_emotion() + dealer.at_random(3)]
    staged += [dealer.mostly_one_emotion(stray_share) for stray_share in (0.15, 0.35)]
    staged += [dealer.by_emotion() // 2, dealer.by_emotion() // 2 * 2 + dealer.at_random(2)]
    return natural, list(map(graph, staged))


class _Dealer:
    """Deals each speaker's utterances out to calls, in a way that does not depend on row order."""

    def __init__(self, utterances: Utterances, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.order = utterances.nodes.fingerprint.numpy().argsort(kind="stable")
        self.speaker = np.empty_like(self.order)
        self.speaker[self.order] = pd.factorize(utterances.speaker[self.order])[0]
        self.y = utterances.nodes.y.numpy()

    @property
    def kinds(self) -> int:
        return int(self.y.max()) + 1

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
