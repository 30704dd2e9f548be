import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from speakergraph.metrics.emotion import (
    best_thresholds,
    emotion_metrics,
    expected_calibration_error,
    uar,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
NAMES = ["a", "b", "c", "d"]


def scikit_scores(y, predicted, average):
    return {
        "uar": sk.balanced_accuracy_score(y, predicted),
        "accuracy": sk.accuracy_score(y, predicted),
        "weighted_f1": sk.f1_score(y, predicted, average="weighted", zero_division=0),
        "f1": sk.f1_score(y, predicted, average=average, labels=np.unique(y), zero_division=0),
    }


def assert_has(result, expected):
    assert {key: result[key] for key in expected} == pytest.approx(expected)


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_one_of_many_equals_scikit_learn(seed, rows):
    y, predicted = np.random.default_rng(seed).integers(4, size=(2, rows))
    result = emotion_metrics(y, predicted, None, NAMES)
    assert_has(result, scikit_scores(y, predicted, "macro"))
    assert_has(result["per_emotion"][NAMES[y[0]]], scikit_scores(y == y[0], predicted == y[0], "binary"))
    assert_has(result["majority"], scikit_scores(y, np.full(rows, np.bincount(y).argmax()), "macro"))
    assert result["confusion"] == sk.confusion_matrix(y, predicted, labels=range(4)).tolist()
    assert uar(y, predicted) == pytest.approx(result["uar"])


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_multi_label_equals_scikit_learn(seed, rows):
    y, predicted = (np.random.default_rng(seed).random((2, rows, 4)) < 0.3).astype(np.float32)
    y[0] = 1
    result = emotion_metrics(y, predicted, None, NAMES)
    each = pd.DataFrame([scikit_scores(y[:, c], predicted[:, c], "binary") for c in range(4)])
    assert_has(result, each.mean().to_dict())
    assert result["per_emotion"]["c"]["precision"] == pytest.approx(
        sk.precision_score(y[:, 2], predicted[:, 2], zero_division=0)
    )
    assert result["confusion"] == sk.multilabel_confusion_matrix(y, predicted).tolist()
    assert uar(y, predicted) == pytest.approx(result["uar"])


def test_majority_row_on_the_mosei_test_fold(shared_data):
    sentences = pd.read_csv(shared_data / "mosei" / "sentences.csv").query("fold == 'test'")
    emotions = ["happy", "sad", "anger", "surprise", "disgust", "fear"]
    y = (sentences[emotions] > 0).to_numpy(np.float32)
    result = emotion_metrics(y, np.ones_like(y), None, emotions)
    assert [round(100 * result["majority"][key], 1) for key in ("accuracy", "uar", "weighted_f1")] == [
        78.6,
        50,
        69.8,
    ]
    assert round(100 * result["f1"], 1) == 34.7


def test_rows_without_a_label_or_a_prediction_are_counted_and_not_scored():
    probabilities = np.array([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5], [np.nan, np.nan]])
    result = json.loads(json.dumps(emotion_metrics([0, 1, -1, 1], [0, 1, 0, -1], probabilities, ["a", "b"])))
    assert_has(result, {"uar": 1, "count": 2, "left_out": 2, "ece": 0.15})
    y = np.array([[1, np.nan], [0, np.nan], [np.nan, np.nan]])
    result = emotion_metrics(y, [[1, 1], [0, 1], [1, 1]], probabilities[:3], ["a", "b"])
    assert_has(result, {"uar": 1, "accuracy": 1, "count": 2, "left_out": 1, "ece": 0.15})


@pytest.mark.parametrize(
    ("y", "predicted", "message"),
    [([0, 1], [[0, 1]], "both be"), ([-1], [0], "nothing is scored"), ([0, 1], [0.3, 0.9], "class numbers")],
)
def test_misuse_is_named(y, predicted, message):
    with pytest.raises(ValueError, match=message):
        emotion_metrics(y, predicted, None, ["a", "b"])


def test_calibration_error_follows_the_scikit_learn_curve():
    rng = np.random.default_rng(0)
    probabilities, y = rng.dirichlet(np.full(4, 0.4), 500), rng.integers(4, size=500)

    def gap(happened, stated):
        observed, mean = calibration_curve(happened, stated, n_bins=15)
        counts = np.histogram(stated, np.linspace(0, 1, 16))[0]
        return np.abs(observed - mean) @ counts[counts > 0] / len(stated)

    top = gap(probabilities.argmax(axis=1) == y, probabilities.max(axis=1))
    assert expected_calibration_error(y, probabilities) == pytest.approx(top)
    each = np.mean([gap(y == c, probabilities[:, c]) for c in range(4)])
    assert expected_calibration_error(np.eye(4)[y], probabilities) == pytest.approx(each)


def test_thresholds_reach_the_best_point_of_the_roc_curve():
    rng = np.random.default_rng(0)
    y = (rng.random((200, 3)) < [0.1, 0.5, 0]).astype(float)
    probabilities = np.round(0.3 * y + 0.7 * rng.random(y.shape), 2)
    thresholds = best_thresholds(y, probabilities)
    for c in range(2):
        false, true, _ = sk.roc_curve(y[:, c], probabilities[:, c])
        reached = sk.balanced_accuracy_score(y[:, c], probabilities[:, c] >= thresholds[c])
        assert reached == pytest.approx((1 + true - false).max() / 2)
    assert thresholds[2] == 0.5


def test_an_emotion_that_no_row_shows_has_no_score():
    single = emotion_metrics([0, 0, 1, 1], [0, 2, 1, 1], None, "abc")
    assert (single["per_emotion"]["c"]["uar"], single["f1"]) == (None, pytest.approx((2 / 3 + 1) / 2))
    y, said = np.array([[1, 0], [0, 0]]), np.array([[1, 0], [1, 0]])
    several = emotion_metrics(y, said, None, "ab")
    assert (several["per_emotion"]["b"]["uar"], several["uar"], uar(y, said)) == (None, 0.5, 0.5)
