import numpy as np
import pytest
from scipy import stats

from speakergraph.metrics.emotion import uar, uars
from speakergraph.metrics.intervals import Jackknife
from speakergraph.metrics.ratings import concordance


def test_totals_equal_leaving_out_one_speaker_at_a_time():
    rng = np.random.default_rng(1)
    (y, said), (rated, estimates) = rng.integers(3, size=(2, 90)), rng.normal(size=(2, 90, 2))
    speakers = rng.integers(9, size=90)
    sets, totals = [speakers != out for out in range(-1, 9)], Jackknife(speakers).totals
    assert uars(y, said, totals) == pytest.approx([uar(y[rows], said[rows]) for rows in sets])
    assert concordance(rated, estimates, totals) == pytest.approx(
        [concordance(rated[rows], estimates[rows]) for rows in sets]
    )


def test_a_mean_gets_students_interval():
    values, jackknife = np.random.default_rng(0).normal(size=7), Jackknife(range(7))
    interval = jackknife.interval(jackknife.totals(values) / jackknife.totals(np.ones(7)))
    assert interval[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert Jackknife(["a"]).interval(np.array([0.5, np.nan])) == (0.5, None, None)


def test_six_speakers_cover_the_true_uar_as_often_as_stated():
    rng, speakers, covered = np.random.default_rng(0), np.repeat(np.arange(6), 25), []
    jackknife = Jackknife(speakers)
    for _ in range(600):
        y = rng.integers(5, size=150)
        said = np.where(rng.random(150) < rng.uniform(0.5, 0.9, 6)[speakers], y, (y + 1) % 5)
        _, low, high = jackknife.interval(uars(y, said, jackknife.totals))
        covered.append(low <= 0.7 <= high)
    assert 0.92 < np.mean(covered) < 0.98
