"""How far a trial's recordings are like those that a system was trained on.

A set-up that is new to a trained scorer adds one offset to every clip, and then every voice matches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from speakergraph.speaker.scorer import Arrays, Clips
from speakergraph.speaker.settings import SET_UP

FOLDS = 8
# Among the training speakers, these shares of trials are trusted fully, and at all.
USUAL_SHARE, TRUSTED_SHARE = 0.95, 0.99
# Few speakers understate how far a new one may lie.
MARGIN_TIMES_SPEAKERS = 2.0


class Familiarity(Protocol):
    """A trial's novelty is its probe's plus the mean of its enrolment's clips'.

    Attributes:
        limits: The novelty up to which a trial is trusted fully, that from which it is not trusted, and the
            latter for a probe by itself.
    """

    @property
    def limits(self) -> np.ndarray: ...

    def novelty(self, clips: Clips) -> np.ndarray:
        """``[N]``, near 0 for a typical training clip."""


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian of standardised vectors, with a ridge on its covariance."""

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray, ridge: float) -> Self:
        centre, scale = vectors.mean(0, dtype=float), vectors.std(0, dtype=float)
        scale += 1e-3 * scale.mean() + 1e-9
        _, values, axes = np.linalg.svd(
            (vectors - centre) / scale / np.sqrt(len(vectors)), full_matrices=False
        )
        return cls(centre, scale, axes * (values / np.sqrt(values**2 + ridge))[:, None])

    def log_distances(self, vectors: np.ndarray) -> np.ndarray:
        """The log of each squared Mahalanobis distance, up to a constant."""
        x = (vectors - self.centre) / self.scale
        return np.log(np.square(x).sum(1) - np.square(x @ self.axes.T).sum(1) + 1e-9)


def held_out_distances(vectors: np.ndarray, speakers: np.ndarray, ridge: float) -> np.ndarray:
    """Each vector's distance from a Gaussian that was fitted without its speaker."""
    fold, distances = np.unique(speakers, return_inverse=True)[1] % FOLDS, np.empty(len(vectors))
    for held in fold == np.unique(fold)[:, None]:
        distances[held] = Gaussian.fit(vectors[~held], ridge).log_distances(vectors[held])
    return distances


@dataclass(frozen=True)
class SetUpFamiliarity:
    """Judges a clip by the spectra of its background and speech."""

    RIDGE = 0.5

    gaussian: Gaussian
    typical: np.ndarray
    limits: np.ndarray

    @classmethod
    def fit(cls, clips: Clips, speakers: np.ndarray) -> Self:
        vectors = np.stack([clip[SET_UP] for clip in clips])
        distances = held_out_distances(vectors, speakers, cls.RIDGE)
        names, speaker = np.unique(speakers, return_inverse=True)
        typical = np.median(distances, keepdims=True)
        novelty = distances - typical
        trials = novelty + (np.bincount(speaker, novelty) / np.bincount(speaker))[speaker]
        limits = np.append(
            np.quantile(trials, [USUAL_SHARE, TRUSTED_SHARE]), np.quantile(novelty, TRUSTED_SHARE)
        )
        return cls(
            Gaussian.fit(vectors, cls.RIDGE), typical, limits * (1 + MARGIN_TIMES_SPEAKERS / len(names))
        )

    def novelty(self, clips: Clips) -> np.ndarray:
        return self.gaussian.log_distances(np.stack([clip[SET_UP] for clip in clips])) - self.typical

    def arrays(self) -> Arrays:
        return vars(self.gaussian) | {"typical": self.typical, "limits": self.limits}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            Gaussian(arrays["centre"], arrays["scale"], arrays["axes"]), arrays["typical"], arrays["limits"]
        )


def trust(limits: np.ndarray, enrolled: Sequence[float], probed: np.ndarray) -> np.ndarray:
    """``[M, N]`` from 0 to 1, given the novelty of ``M`` enrolments (NaN if unknown) and ``N`` probes."""
    usual, limit, probe_limit = limits
    novelty = np.nan_to_num(enrolled, nan=limit - probe_limit)[:, None] + probed
    return ((limit - novelty) / max(limit - usual, 1e-6)).clip(0, 1)
