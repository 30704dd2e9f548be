import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

from speakergraph.metrics.verification import (
    det_curve,
    equal_error_rate,
    error_rates,
    min_dcf,
    threshold_for,
    verification_metrics,
)


@given(st.integers(0, 999), st.integers(1, 3))
def test_they_agree_with_sklearns_roc(seed, decimals):
    is_target = np.arange(300) < 60
    scores = (np.random.default_rng(seed).normal(size=300) + is_target).round(decimals)
    false, hits, _ = roc_curve(is_target, scores, drop_intermediate=False)
    curve = det_curve(scores, is_target)
    assert equal_error_rate(curve) == pytest.approx(brentq(lambda x: 1 - x - np.interp(x, false, hits), 0, 1))
    assert min_dcf(curve) == pytest.approx((1 - hits + 99 * false).min())
    assert error_rates(scores, is_target, threshold_for(scores[~is_target], 0.05))[0] <= 0.05


def test_the_extremes():
    is_target = np.array([True, True, False, False])
    assert equal_error_rate(det_curve(np.array([2, 3, 0, 1]), is_target)) == 0
    assert equal_error_rate(det_curve(np.zeros(4), is_target)) == 0.5
    assert error_rates(np.array([np.nan, 3, np.nan, 1]), is_target, 2) == (0, 0.5)
    assert equal_error_rate(det_curve(np.array([np.nan, 3, 0, 1]), is_target)) == 0.5
    with pytest.raises(ValueError, match="one impostor"):
        det_curve(np.zeros(2), np.ones(2))


def test_intervals_count_speakers_and_not_trials():
    rng = np.random.default_rng(0)
    speakers = np.arange(12)
    scores = rng.normal(size=(12, 12)) + 2 * np.eye(12)
    once = verification_metrics(scores, speakers, speakers)
    assert once["eer_low"] < once["eer"] < once["eer_high"]
    assert verification_metrics(np.tile(scores, 20), speakers, np.tile(speakers, 20)) == pytest.approx(once)
