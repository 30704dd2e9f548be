"""Fusion weights and thresholds, from trials among speakers whom the scorers were not fitted on."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speakergraph.metrics.verification import det_curve, equal_error_rate, error_rates, threshold_for
from speakergraph.speaker.development import Development
from speakergraph.speaker.panel import Enrolment, Panel
from speakergraph.speaker.settings import Preset
from speakergraph.speaker.svm import fusion_weights

logger = logging.getLogger(__name__)

FOLDS = 4
USUAL_LIKENESS_TIMES = 2
# Impostor pairs grow as the square of a fold, so few speakers get few, larger folds.
FEWEST_IN_FOLD, WANTED_IN_FOLD = 3, 8


@dataclass(frozen=True)
class Calibration:
    """How scorers are fused and where trials are accepted, with what that gave on held-out speakers.

    Args:
        weights: Each scorer's.
        threshold: A trial is accepted above it.
        tail: The mean of how far impostors above the threshold exceed it.
        false_accept_rate: The rate that was asked for.
        false_reject_rate: At the threshold.
        eer: Equal error rate.
        speakers: How many were held out, over all folds.
        likeness_limits: The most that each scorer's ``likeness`` of an enrolment may be.
    """

    weights: dict[str, float]
    threshold: float
    tail: float
    false_accept_rate: float
    false_reject_rate: float
    eer: float
    speakers: int
    likeness_limits: dict[str, float]

    def holds_for(self, enrolment: Enrolment) -> bool:
        """Whether the enrolment was recorded enough like the training clips for the threshold to hold."""
        return all(enrolment[f"{name}/likeness"] <= limit for name, limit in self.likeness_limits.items())

    def fuse(self, names: Sequence[str], scores: np.ndarray) -> np.ndarray:
        """Map the scores ``[scorers, ...]`` of the scorers called ``names`` to ``[...]``."""
        return np.tensordot([self.weights.get(name, 0.0) for name in names], scores, 1)

    def threshold_among(self, count: int) -> float:
        """The threshold at which a stranger passes as any of ``count`` speakers at about the same rate.

        A development set is too small to show that far out, so the tail is taken to fall exponentially.
        """
        return self.threshold + self.tail * math.log(count)


@dataclass(frozen=True)
class Trials:
    """Held-out trials: ``scores`` ``[scorers, T]``, ``is_target`` and ``is_clean`` ``[T]``.

    ``likeness`` is that of each held-out enrolment, ``[scorers, speakers]``.
    """

    names: Sequence[str]
    scores: np.ndarray
    is_target: np.ndarray
    is_clean: np.ndarray
    likeness: np.ndarray

    def calibrate(self, names: Sequence[str], false_accept_rate: float) -> Calibration:
        """Degraded probes count towards the weights, so that no scorer wins by trusting the microphone."""
        rows = [self.names.index(name) for name in names]
        scores, likeness = self.scores[rows], self.likeness[rows]
        weights = fusion_weights(scores.T, self.is_target)
        fused, is_target = (weights @ scores)[self.is_clean], self.is_target[self.is_clean]
        impostors = fused[~is_target]
        threshold = threshold_for(impostors, false_accept_rate)
        # At a very low rate few impostors pass, so the slope of the tail is read from the top 1%.
        top = np.sort(impostors)[-max(2, len(impostors) // 100) :]
        limits = np.maximum(likeness.max(1), USUAL_LIKENESS_TIMES * np.median(likeness, 1))
        return Calibration(
            weights=dict(zip(names, weights.tolist(), strict=True)),
            threshold=threshold,
            tail=float(top[1:].mean() - top[0]),
            false_accept_rate=false_accept_rate,
            false_reject_rate=error_rates(fused, is_target, threshold)[1],
            eer=equal_error_rate(det_curve(fused, is_target)),
            speakers=likeness.shape[1],
            likeness_limits=dict(zip(names, limits.tolist(), strict=True)),
        )


def speaker_folds(speakers: np.ndarray, seed: int) -> list[np.ndarray]:
    names = np.random.default_rng(seed).permutation(np.unique(speakers))
    return np.array_split(names, int(np.clip(len(names) // WANTED_IN_FOLD, 2, FOLDS)))


def held_out_trials(
    names: Sequence[str],
    preset: Preset,
    development: Development,
    folds: Sequence[np.ndarray],
    seed: int,
    device: str,
) -> Trials:
    """For each fold of speakers, fit on all the others, and try its speakers against one another."""
    scores, is_target, is_clean, likeness = [], [], [], []
    for number, fold in enumerate(folds, 1):
        logger.info("Holding out %d speakers (fold %d of %d).", len(fold), number, len(folds))
        is_held = np.isin(development.speakers, fold)
        panel, held = Panel.fit(names, preset, development[~is_held], seed, device), development[is_held]
        groups, probes = held.trial_parts()
        clips, speakers = probes.with_copies()
        enrolments = panel.enrol(groups)
        likeness += [[float(enrolment[f"{name}/likeness"]) for name in names] for enrolment in enrolments]
        scores.append(panel.scores(enrolments, clips)[0].reshape(len(names), -1))
        is_target.append((np.unique(held.speakers)[:, None] == speakers).ravel())
        is_clean.append(np.tile(np.arange(len(clips)) < len(probes), len(groups)))
    return Trials(
        names,
        np.concatenate(scores, 1),
        np.concatenate(is_target),
        np.concatenate(is_clean),
        np.array(likeness).T,
    )
