"""Familiarity for systems of format 1, which kept nothing of their recordings but a cohort's features."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from speakergraph.speaker.familiarity import Familiarity, Gaussian, held_out_distances
from speakergraph.speaker.front_end import Features, in_other_voices
from speakergraph.speaker.scorer import Clips
from speakergraph.speaker.settings import EMBEDDING, NORMALISED, PLAIN

FEWEST_CLIPS = 30
# GhostVLAD's output is centred on the recordings that it was trained on.
LONGEST_MEAN_AT_HOME = 0.25


def _standardised(frames: np.ndarray) -> np.ndarray:
    return (frames - frames.mean(0)) / np.maximum(frames.std(0), 1e-3)


def _dynamics(frames: np.ndarray) -> np.ndarray:
    """How MFCC move, together and over time. Noise, echo and a missing band all change that."""
    cepstra, deltas = np.hsplit(_standardised(frames), 2)
    values, axes = np.linalg.eigh(deltas[:, :16].T @ deltas[:, :16] / len(deltas))
    log_correlations = ((axes * np.log(values + 0.02)) @ axes.T)[np.triu_indices(len(axes))]
    bands = cepstra @ np.cos(np.pi / 24 * np.outer(np.arange(cepstra.shape[1]) + 1, np.arange(24) + 0.5))
    moves = (bands, np.diff(bands, axis=0), np.diff(cepstra, axis=0), cepstra[3:] - cepstra[:-3])
    return np.concatenate([log_correlations, *(np.log(each.var(0) + 1e-3) for each in moves)])


def _spectrum_and_dynamics(frames: np.ndarray) -> np.ndarray:
    mean = frames[:, : frames.shape[1] // 2].mean(0)
    return np.concatenate([mean, np.log(frames.std(0) + 1e-3), _dynamics(frames)])


class CohortFamiliarity:
    """Judges a clip by the distance of ``describe(clip[view])`` from the cohort's, for its length."""

    RIDGE = 1.0
    limits = np.array([1.2, 1.2, 1.2])

    def __init__(
        self, cohort: Clips, speakers: int, view: str, describe: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._cohort, self._speakers, self._view, self._describe = cohort, speakers, view, describe
        # A longer clip would seem more familiar than any in the cohort, only by being less noisy.
        self._longest = int(np.quantile([len(clip[view]) for clip in cohort], 0.9))

    def _vectors_and_lengths(self, clips: Clips) -> tuple[np.ndarray, np.ndarray]:
        arrays = [clip[self._view][: self._longest].astype(float) for clip in clips]
        lengths = np.log([len(array) / self._longest for array in arrays])
        return np.stack(list(map(self._describe, arrays))), np.stack([lengths, np.ones(len(arrays))], 1)

    @cached_property
    def _fitted(self) -> tuple[Gaussian, np.ndarray, float]:
        from scipy.cluster.hierarchy import fcluster, ward

        vectors, lengths = self._vectors_and_lengths(self._cohort)
        # The cohort's speakers were not stored, so as many clusters stand in for them.
        clusters = fcluster(ward(_standardised(vectors)), self._speakers, "maxclust")
        distances = held_out_distances(vectors, clusters, self.RIDGE)
        slopes = np.linalg.lstsq(lengths, distances, rcond=None)[0]
        return Gaussian.fit(vectors, self.RIDGE), slopes, float(np.std(distances - lengths @ slopes))

    def novelty(self, clips: Clips) -> np.ndarray:
        (gaussian, slopes, deviation), (vectors, lengths) = self._fitted, self._vectors_and_lengths(clips)
        return (gaussian.log_distances(vectors) - lengths @ slopes) / deviation


class GhostVLADFamiliarity:
    """For a network that has heard the cohort's speakers, so that any new one lies far from them.

    It learnt to tell a voice from its own faster and slower copies, and can only do so in a familiar set-up.
    """

    limits = np.array([0.3, 0.3, 0.23])

    def novelty(self, clips: Clips) -> np.ndarray:
        copies = np.array([[each[EMBEDDING][0] for each in (clip, *in_other_voices(clip))] for clip in clips])
        return (copies * np.roll(copies, 1, axis=1)).sum(2).mean(1)


def cohort_familiarity(cohort: list[Features], speakers: int, is_ghostvlad: bool) -> Familiarity | None:
    """The best judge that a cohort of so many ``speakers`` allows, if it is large enough for any."""
    if len(cohort) < FEWEST_CLIPS:
        return None
    first = cohort[0]
    # Several rows are a speech model's first layers, which hold the set-up more clearly than MFCC do.
    if len(first.get(EMBEDDING, ())) < 2:
        for view, describe in ((PLAIN, _spectrum_and_dynamics), (NORMALISED, _dynamics)):
            if view in first:
                return CohortFamiliarity(cohort, speakers, view, describe)
    mean = np.mean([clip[EMBEDDING] for clip in cohort], axis=0)
    if is_ghostvlad and np.linalg.norm(mean) < LONGEST_MEAN_AT_HOME:
        return GhostVLADFamiliarity()
    return CohortFamiliarity(cohort, speakers, EMBEDDING, np.ravel)
