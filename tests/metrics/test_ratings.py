import importlib.util
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from sklearn.metrics import mean_absolute_error

from speakergraph.metrics.ratings import rating_metrics


def test_scores_follow_their_definitions_on_the_values_that_exist():
    rng = np.random.default_rng(0)
    y = rng.normal([1e6, 0, 0], 1, (200, 3))
    said = y + rng.normal(0.4, 0.7, y.shape)
    y[:50, 1] = y[:, 2] = said[-1] = np.nan
    result = json.loads(json.dumps(rating_metrics(y, said, "abc"), allow_nan=False))
    for name, truth, estimate in (("a", y[:-1, 0], said[:-1, 0]), ("b", y[50:-1, 1], said[50:-1, 1])):
        (own, shared), (_, other) = np.cov(truth, estimate, ddof=0)
        assert result["per_rating"][name] == pytest.approx(
            {
                "concordance": 2 * shared / (own + other + (truth.mean() - estimate.mean()) ** 2),
                "correlation": pearsonr(truth, estimate).statistic,
                "mae": mean_absolute_error(truth, estimate),
                "support": len(truth),
            }
        )
        mae = np.abs(truth - truth.mean()).mean()
        assert result["always_mean"]["per_rating"][name] == pytest.approx(
            {"concordance": 0, "correlation": 0, "mae": mae, "support": len(truth)}
        )
    assert result["per_rating"]["c"]["mae"] is None
    assert result["mae"] == pytest.approx(np.mean([result["per_rating"][name]["mae"] for name in "ab"]))
    assert (result["count"], result["left_out"]) == (199, 1)


def test_sentiment_has_the_measures_that_mmsa_prints():
    if not (package := importlib.util.find_spec("MMSA")):
        pytest.skip("MMSA is not installed")
    theirs = runpy.run_path(str(Path(package.origin).parent / "utils" / "metricsTop.py"))["MetricsTop"]
    rng = np.random.default_rng(0)
    y = rng.integers(-9, 10, (500, 1)) / 3
    said = (y + rng.normal(size=y.shape)).round(1)
    expected = theirs("regression").getMetics("mosei")(torch.tensor(said), torch.tensor(y))
    ours = rating_metrics(y, said, ["sentiment"])["per_rating"]["sentiment"]["mmsa"]
    assert list(ours) == list(expected)
    assert ours == pytest.approx(expected, abs=5e-5)
    assert "mmsa" not in rating_metrics(y + 4, said, ["sentiment"])["per_rating"]["sentiment"]


def test_misuse_is_named():
    with pytest.raises(ValueError, match="must both be"):
        rating_metrics([1.0, 2.0], [1.0, 2.0], ["a"])
    with pytest.raises(ValueError, match="nothing is scored"):
        rating_metrics([[np.nan]], [[1.0]], ["a"])
