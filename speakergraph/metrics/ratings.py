"""Scores of ratings such as arousal or sentiment. Truth and estimates are ``[N, R]``; NaN is not scored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from speakergraph.metrics.emotion import emotion_metrics
from speakergraph.metrics.intervals import Totals, over_all

MEASURES = ("concordance", "correlation", "mae")


def concordance(y: ArrayLike, predicted: ArrayLike, totals: Totals = over_all) -> np.ndarray:
    """Return Lin's concordance correlation coefficient, averaged over the ratings that have any value.

    Unlike Pearson's correlation, it falls when the estimates are shifted, or spread too little or too much.

    Example:
        >>> float(concordance([[1], [2], [3]], [[2], [3], [4]]).round(3))
        0.571
    """
    each = _measures(np.asarray(y, float), np.asarray(predicted, float), totals)["concordance"]
    with np.errstate(invalid="ignore"):
        return np.nansum(each, axis=-1) / np.isfinite(each).sum(axis=-1)


def rating_metrics(y: ArrayLike, predicted: ArrayLike, ratings: Sequence[str]) -> dict[str, Any]:
    """Score estimates, beside those of a system that always gives the mean of ``y``.

    Returns:
        A dict ready for JSON. ``concordance``, ``correlation`` (Pearson's) and ``mae`` are means over the
        ratings. ``per_rating`` maps each name to its own three and its ``support``; with no support they are
        None, and where one side is constant the first two are 0. A ``sentiment`` on MOSEI's scale also has
        ``mmsa``, from :func:`mmsa_measures`. ``always_mean`` holds the mean's scores. ``count`` rows were
        scored, and ``left_out`` had no rating or no estimate.
    """
    y, predicted = np.asarray(y, float), np.asarray(predicted, float)
    if y.shape != predicted.shape or y.shape[1:] != (len(ratings),):
        raise ValueError(
            f"Ratings and estimates must both be [N, {len(ratings)}]; got {y.shape} and {predicted.shape}."
        )
    y = np.where(np.isnan(predicted), np.nan, y)
    if not (count := int((~np.isnan(y)).any(axis=1).sum())):
        raise ValueError(
            f"None of the {len(y)} rows has both a rating and an estimate, so nothing is scored."
        )
    return {
        **_scores(y, predicted, ratings),
        "always_mean": _scores(y, np.broadcast_to(_known_mean(y), y.shape), ratings),
        "count": count,
        "left_out": len(y) - count,
    }


def mmsa_measures(y: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return what MMSA prints for sentiments from -3 to 3, ``[N]``, under its names.

    ``Has0`` tells negative from the rest. ``Non0`` leaves out the rows that are truly 0. F1 is weighted by
    support. ``Mult_acc`` compares the nearest whole numbers, kept within 2 or 3 of zero.
    """
    signed = y != 0
    measures: dict[str, float] = {}
    for name, truth, said in (
        ("Has0", y >= 0, predicted >= 0),
        ("Non0", y[signed] > 0, predicted[signed] > 0),
    ):
        scores = emotion_metrics(truth.astype(int), said.astype(int), None, ["negative", "positive"])
        measures |= {f"{name}_acc_2": scores["accuracy"], f"{name}_F1_score": scores["weighted_f1"]}
    for reach in (2, 3):
        truth, said = (values.clip(-reach, reach).round() for values in (y, predicted))
        measures[f"Mult_acc_{2 * reach + 1}"] = float((truth == said).mean())
    plain = _measures(y[:, None], predicted[:, None], over_all)
    return measures | {"MAE": float(plain["mae"][0]), "Corr": float(plain["correlation"][0])}


def _known_mean(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


def _measures(y: np.ndarray, predicted: np.ndarray, totals: Totals) -> dict[str, np.ndarray]:
    """Each of ``MEASURES`` as ``[..., R]``, with NaN for a rating that has no value."""
    known = ~np.isnan(y + predicted)
    # Taken from the mean, so that a scale far from zero does not cancel the variances.
    true, said = (np.where(known, values - _known_mean(y), 0) for values in (y, predicted))
    terms = [known, true, said, true**2, said**2, true * said, np.abs(true - said)]
    count, *sums = np.moveaxis(totals(np.stack(terms, axis=-1)), -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        true, said, true_square, said_square, product, mae = (total / count for total in sums)
        spreads = true_square - true**2, said_square - said**2
        covariance = product - true * said
        varies = (spreads[0] > 1e-12 * true_square) & (spreads[1] > 1e-12 * said_square)
        agreements = {
            "concordance": 2 * covariance / (spreads[0] + spreads[1] + (true - said) ** 2),
            "correlation": covariance / np.sqrt(spreads[0] * spreads[1]),
        }
    otherwise = np.where(count > 0, 0.0, np.nan)
    return {name: np.where(varies, value, otherwise) for name, value in agreements.items()} | {"mae": mae}


def _scores(y: np.ndarray, predicted: np.ndarray, ratings: Sequence[str]) -> dict[str, Any]:
    measures, per_rating = _measures(y, predicted, over_all), {}
    for at, name in enumerate(ratings):
        known = ~np.isnan(y[:, at])
        scores: dict[str, Any] = {key: float(measures[key][at]) if known.any() else None for key in MEASURES}
        truth = y[known, at]
        if name.casefold() == "sentiment" and (truth < 0).any() and (np.abs(truth) <= 3).all():
            scores["mmsa"] = mmsa_measures(truth, predicted[known, at])
        per_rating[name] = scores | {"support": int(known.sum())}
    return {**{key: float(np.nanmean(measures[key])) for key in MEASURES}, "per_rating": per_rating}
