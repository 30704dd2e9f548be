"""Fusion weights and thresholds, from trials among speakers whom the scorers were not fitted on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from speakergraph.metrics.verification import det_curve, equal_error_rate, error_rates, threshold_for
from speakergraph.speaker import ready
from speakergraph.speaker.ready import READY
from speakergraph.speaker.svm import fusion_weights

ENOUGH_SPEAKERS = 30


@dataclass(frozen=True)
class Calibration:
    """How scorers are fused and where trials are accepted, with what that gave on held-out speakers.

    Args:
        weights: Each scorer's.
        threshold: A trial is accepted above it.
        tail: The mean of how far impostors above the threshold exceed it.
        false_accept_rate: The rate that was asked for.
        false_reject_rate: At the threshold; None for the ready verifier, which has held nobody out.
        eer: Equal error rate, or None.
        speakers: How many were held out, over all folds.
    """

    weights: dict[str, float]
    threshold: float
    tail: float
    false_accept_rate: float
    false_reject_rate: float | None = None
    eer: float | None = None
    speakers: int = 0

    @property
    def can_fall_back(self) -> bool:
        """Whether CAM++'s cosine can take over from the trained scorers in an unfamiliar set-up."""
        return READY in self.weights

    @property
    def deviation(self) -> float:
        """That of impostors' scores, to judge by the threshold. It is above 1 if the cohort was too small."""
        return max(1.0, self.threshold / NormalDist().inv_cdf(1 - self.false_accept_rate))

    def fuse(self, names: Sequence[str], scores: np.ndarray, trust: np.ndarray | float = 1.0) -> np.ndarray:
        """Map the scores ``[scorers, ...]`` of the scorers called ``names`` to ``[...]``.

        The trained ones count as far as ``trust`` goes, from 0 to 1, if there is CAM++ to fall back on.
        """
        fused = np.tensordot([self.weights.get(name, 0.0) for name in names], scores, 1)
        if not self.can_fall_back:
            return fused
        fallback = scores[names.index(READY)] - _ready_threshold(self.false_accept_rate) + self.threshold
        return fallback + trust * (fused - fallback)

    def threshold_among(self, count: int) -> float:
        """The threshold at which a stranger passes as any of ``count`` speakers at about the same rate.

        A development set is too small to show that far out, so the tail is taken to fall exponentially.
        """
        return self.threshold + self.tail * math.log(count)


READY_CALIBRATION = Calibration({READY: 1.0}, ready.THRESHOLD, ready.TAIL, ready.FALSE_ACCEPT_RATE)


def _ready_threshold(false_accept_rate: float) -> float:
    return ready.THRESHOLD + ready.TAIL * math.log(ready.FALSE_ACCEPT_RATE / false_accept_rate)


@dataclass(frozen=True)
class Trials:
    """Trials among held-out ``speakers``: ``scores [scorers, T]``, ``is_target`` and ``is_clean [T]``."""

    names: Sequence[str]
    scores: np.ndarray
    is_target: np.ndarray
    is_clean: np.ndarray
    speakers: int

    def calibrate(self, names: Sequence[str], false_accept_rate: float) -> Calibration:
        """Degraded probes count towards the weights, so that no scorer wins by trusting the microphone."""
        scores = self.scores[[self.names.index(name) for name in names]]
        weights, lowest = fusion_weights(scores.T, self.is_target), -math.inf
        scores, is_target = scores[:, self.is_clean], self.is_target[self.is_clean]
        if READY in names and (share := self.speakers / ENOUGH_SPEAKERS) < 1:
            # What few speakers show is mostly chance, so the ready verifier makes up the rest.
            fitted = threshold_for((weights @ scores)[~is_target], false_accept_rate)
            lowest = share * fitted + (1 - share) * _ready_threshold(false_accept_rate)
            weights = share * weights + (1 - share) * (np.array(names) == READY)
        fused = weights @ scores
        impostors = fused[~is_target]
        threshold = max(lowest, threshold_for(impostors, false_accept_rate))
        # At a very low rate few impostors pass, so the slope of the tail is read from the top 1%.
        top = np.sort(impostors)[-max(2, len(impostors) // 100) :]
        return Calibration(
            weights=dict(zip(names, weights.tolist(), strict=True)),
            threshold=threshold,
            tail=float(top[1:].mean() - top[0]),
            false_accept_rate=false_accept_rate,
            false_reject_rate=error_rates(fused, is_target, threshold)[1],
            eer=equal_error_rate(det_curve(fused, is_target)),
            speakers=self.speakers,
        )
