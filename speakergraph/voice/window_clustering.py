"""Grouping a recording's short windows of speech by speaker, whatever their moods."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from speakergraph.graph.knn import nearest_neighbours
from speakergraph.voice.clustering import average_linkage

WINDOW_SECONDS = 1.5
# docs/conversations.md says how these were chosen. The second is for where few voices are expected.
SAME_SPEAKER, SAME_SPEAKER_UNLESS_PLAINLY_NOT = 0.55, 0.36
_SAME_VOICE_AND_MOOD = (0.45, 0.55, 0.65, 0.8, 1.1)  # the later ones are for reaching a given count
_SMALL_GROUP_WEIGHT, _LARGE_GROUP = 0.55, 25
_LINK_WEIGHT, _FEWEST_LINKS, _NEARBY_SECONDS = 0.1, 6, 2.0
_PITCH_WEIGHT, _MOST_OCTAVES = 0.6, 0.6
# A longer recording is grouped from an even sample, which weighs as a few minutes do.
_MOST_WINDOWS, _MOST_WEIGHT = 2000, 150
_LEAST_WEIGHT = 1.2  # of a speaker, in whole windows
_ROUNDS = 2


class Windows(NamedTuple):
    """Each window's unit ``voice [N, d]``, the ``time`` of its middle, its ``seconds`` and its ``octave``."""

    voice: np.ndarray
    time: np.ndarray
    seconds: np.ndarray
    octave: np.ndarray


def speaker_centres(
    windows: Windows, count: int | None = None, threshold: float = SAME_SPEAKER
) -> np.ndarray:
    """Return a unit vector for each speaker that is found; or for ``count``, given windows enough."""
    windows = Windows(*(values[:: -(-len(windows.time) // _MOST_WINDOWS)] for values in windows))
    for similarity in _SAME_VOICE_AND_MOOD:
        groups = _Groups(windows, average_linkage(torch.from_numpy(windows.voice), similarity).numpy())
        if count is None or len(groups.weight) >= 2 * count:
            break
    while (
        len(groups.weight) > (count + 1 if count else 1) and (affinity := groups.affinity()).max() > threshold
    ):
        groups.join(affinity)
    while count and len(groups.weight) > count:
        groups.join(-groups.spread_if_joined())
    centres = groups.sums if count else groups.sums[groups.are_speakers()]
    for _ in range(_ROUNDS):
        nearest = (windows.voice @ _unit(centres).T).argmax(axis=1)
        centres = np.eye(len(centres), dtype=np.float32)[nearest].T @ windows.voice
    return _unit(centres[centres.any(axis=1)])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return functional.normalize(torch.from_numpy(vectors)).numpy()


class _Groups:
    """Sums over each group of windows. Joining two groups adds them up."""

    def __init__(self, windows: Windows, labels: np.ndarray) -> None:
        share = (windows.seconds / WINDOW_SECONDS).astype(np.float32)
        members = np.eye(labels.max() + 1, dtype=np.float32)[labels].T * share
        # The cosine that a window has with its speaker's others falls with its length, in this proportion.
        clarity = np.sqrt(windows.seconds / (windows.seconds + 1) * (WINDOW_SECONDS + 1) / WINDOW_SECONDS)
        self.sums, self.clarity = members @ windows.voice, members @ clarity
        self.weight = members.sum(axis=1) * min(1, _MOST_WEIGHT / share.sum())
        self.octaves = members @ np.nan_to_num(windows.octave)
        self.voiced = members @ np.isfinite(windows.octave)
        self.products, self.links = self.sums @ self.sums.T, np.zeros((len(members), len(members)))
        np.add.at(self.links, tuple(labels[ends] for ends in _links(windows)), 1)

    def are_speakers(self) -> np.ndarray:
        return self.weight >= min(_LEAST_WEIGHT, self.weight.max())

    def affinity(self) -> np.ndarray:
        """How like one speaker each pair is: their mean cosine, with allowances for what a mood does to it.

        A small group is likely to be one mood, which is further from its speaker than a mix of moods is.
        Moods shade into one another, so their windows are near neighbours. And a raised pitch lowers the
        cosine, so groups that are alike in spite of their pitch are more alike than they seem.
        """
        cosine = self.products / np.outer(self.clarity, self.clarity)
        with np.errstate(invalid="ignore"):
            octave = self.octaves / self.voiced
        octaves_apart = np.nan_to_num(np.abs(octave[:, None] - octave)).clip(max=_MOST_OCTAVES)
        shares = self.links / self.links.sum(axis=1, keepdims=True).clip(min=1)
        smaller = np.minimum(self.weight[:, None], self.weight).clip(max=_LARGE_GROUP)
        affinity = (
            cosine * (1 + _PITCH_WEIGHT * octaves_apart)
            + _SMALL_GROUP_WEIGHT / np.sqrt(smaller + 1)
            + _LINK_WEIGHT * np.sqrt(shares + shares.T)
        )
        return np.where((cosine > 0) & ~np.eye(len(cosine), dtype=bool), affinity, -np.inf)

    def spread_if_joined(self) -> np.ndarray:
        """Ward's criterion, under which stray windows go before two speakers are joined."""
        dots = self.products / np.outer(self.weight, self.weight)
        distances = dots.diagonal()[:, None] + dots.diagonal() - 2 * dots
        spread = distances / (1 / self.weight[:, None] + 1 / self.weight)
        return np.where(np.eye(len(spread), dtype=bool), np.inf, spread)

    def join(self, merit: np.ndarray) -> None:
        """Join the pair of highest ``merit``."""
        kept, gone = np.unravel_index(merit.argmax(), merit.shape)

        def joined(values: np.ndarray) -> np.ndarray:
            values[kept] += values[gone]
            return np.delete(values, gone, axis=0)

        self.sums, self.clarity, self.weight, self.octaves, self.voiced = map(
            joined, (self.sums, self.clarity, self.weight, self.octaves, self.voiced)
        )
        self.products, self.links = (joined(joined(pairs).T).T for pairs in (self.products, self.links))


def _links(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """Each window and its nearest neighbours, less those close in time, which share its sound and mood."""
    wanted = max(_FEWEST_LINKS, _FEWEST_LINKS * len(windows.time) // _MOST_WEIGHT)
    nearest = nearest_neighbours(torch.from_numpy(windows.voice), wanted + _FEWEST_LINKS)[1].numpy()
    is_far = np.abs(windows.time[nearest] - windows.time[:, None]) > _NEARBY_SECONDS
    is_link = is_far & (is_far.cumsum(axis=1) <= wanted)
    return is_link.nonzero()[0], nearest[is_link]
