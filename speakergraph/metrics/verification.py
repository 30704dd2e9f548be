"""Detection metrics over trials. A trial is accepted when its score is above the threshold."""

from typing import NamedTuple

import numpy as np

TARGET_PRIOR = 0.01


class Curve(NamedTuple):
    """Error rates at each distinct threshold, from accepting nothing to accepting everything."""

    false_accepts: np.ndarray
    false_rejects: np.ndarray


class _Ranking:
    """Trials sorted once, so that resampling only changes their weights."""

    def __init__(self, scores: np.ndarray, is_target: np.ndarray) -> None:
        scores = np.where(np.isnan(scores), -np.inf, scores).ravel()
        self.order = np.argsort(-scores, kind="stable")
        ranked = scores[self.order]
        self.is_target = np.asarray(is_target, bool).ravel()[self.order]
        self.last_of_tie = np.append(ranked[1:] != ranked[:-1], True)

    def curve(self, weights: np.ndarray | float = 1.0) -> Curve:
        hits, false = (np.cumsum(weights * side) for side in (self.is_target, ~self.is_target))
        if not len(hits) or not hits[-1] or not false[-1]:
            raise ValueError("Error rates need at least one target trial and one impostor trial.")
        return Curve(
            np.append(0.0, false[self.last_of_tie] / false[-1]),
            np.append(1.0, 1 - hits[self.last_of_tie] / hits[-1]),
        )


def det_curve(scores: np.ndarray, is_target: np.ndarray) -> Curve:
    """Return the detection error trade-off. A NaN score is a refused trial, and ranks last."""
    return _Ranking(scores, is_target).curve()


def equal_error_rate(curve: Curve) -> float:
    """Return the rate at which false accepts equal false rejects, interpolating between thresholds.

    Example:
        >>> equal_error_rate(det_curve(np.array([3.0, 1.0, 2.0, 0.0]), np.array([1, 1, 0, 0])))
        0.5
    """
    return float(np.interp(0.0, curve.false_accepts - curve.false_rejects, curve.false_accepts))


def min_dcf(curve: Curve) -> float:
    """Return the least detection cost at a target prior of 0.01 and equal costs. Rejecting all costs 1."""
    return float((curve.false_rejects + (1 - TARGET_PRIOR) / TARGET_PRIOR * curve.false_accepts).min())


def error_rates(
    scores: np.ndarray, is_target: np.ndarray, threshold: float | np.ndarray
) -> tuple[float, float]:
    """Return the false-accept and false-reject rates at a threshold."""
    accepted = scores > threshold
    return float(accepted[~is_target].mean()), float(1 - accepted[is_target].mean())


def threshold_for(impostor_scores: np.ndarray, false_accept_rate: float) -> float:
    """Return the lowest of the scores that at most this share of them exceeds."""
    return float(np.quantile(impostor_scores, 1 - false_accept_rate, method="higher"))


def verification_metrics(
    scores: np.ndarray, models: np.ndarray, probes: np.ndarray, resamples: int = 300, seed: int = 0
) -> dict[str, float]:
    """Return ``eer`` and ``min_dcf``, each with the ends (``_low``, ``_high``) of a 95% interval.

    Trials that share a speaker are not independent, so the bootstrap draws speakers.

    Args:
        scores: ``[M, P]``.
        models: The speaker of each model, ``[M]``.
        probes: The speaker of each probe, ``[P]``.
        resamples: Bootstrap draws.
        seed: Their seed.
    """
    names, codes = np.unique(np.concatenate([models, probes]), return_inverse=True)
    claimed, actual = np.meshgrid(codes[: len(models)], codes[len(models) :], indexing="ij")
    ranking = _Ranking(scores, claimed == actual)
    claimed, actual = claimed.ravel()[ranking.order], actual.ravel()[ranking.order]
    curve = ranking.curve()
    draws = [(equal_error_rate(curve), min_dcf(curve))]
    for counts in np.random.default_rng(seed).multinomial(
        len(names), [1 / len(names)] * len(names), resamples
    ):
        weights = counts[claimed] * np.where(ranking.is_target, 1, counts[actual])
        if weights[ranking.is_target].any() and weights[~ranking.is_target].any():
            curve = ranking.curve(weights)
            draws.append((equal_error_rate(curve), min_dcf(curve)))
    result: dict[str, float] = {}
    for name, values in zip(("eer", "min_dcf"), np.array(draws).T, strict=True):
        low, high = np.percentile(values, [2.5, 97.5])
        result |= {name: float(values[0]), f"{name}_low": float(low), f"{name}_high": float(high)}
    return result
