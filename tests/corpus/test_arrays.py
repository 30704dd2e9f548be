import numpy as np
import pandas as pd
import pytest
import torch

import speakergraph as sg

X = np.random.default_rng(0).normal(size=(4, 3, 2)).astype(np.float32)


def test_all_forms_of_features_agree():
    lengths = [3, 1, 2, 3]
    ragged = [steps[:length] for steps, length in zip(X, lengths, strict=True)]
    for corpus in (
        sg.corpus_from_arrays(ragged),
        sg.corpus_from_arrays(X.astype(float), lengths=lengths),
        sg.corpus_from_arrays(torch.tensor(X, requires_grad=True), lengths=torch.tensor(lengths)),
    ):
        np.testing.assert_array_equal(corpus.features["features"], np.concatenate(ragged))
    for flat in (X[:, 0], pd.DataFrame(X[:, 0]), X[:, 0].tolist()):
        np.testing.assert_array_equal(sg.corpus_from_arrays(flat).features["features"], X[:, 0])


def test_a_vector_is_stretched_to_the_steps_beside_it_and_none_is_absent():
    corpus = sg.corpus_from_arrays({"audio": [X[0], None, X[2], None], "text": [*X[:3, 0], None]})
    np.testing.assert_array_equal(corpus.steps("text", 0), X[[0, 0, 0], 0])
    assert list(corpus.table["note"]) == ["", "no audio", "", "no input"]


def test_labels_are_matched_by_position():
    labels = pd.Series(["Sad", None, "calm", "sad"], index=[9, 8, 7, 6])
    corpus = sg.corpus_from_arrays(X, emotion=labels, speaker=np.array([1, 1, 2, np.nan]), split=["dev"] * 4)
    assert (corpus.emotions, list(corpus.y)) == (["calm", "sad"], [1, -1, 0, 1])
    assert (list(corpus.table["speaker"]), corpus.table["split"][0]) == (["1", "1", "2", ""], "valid")
    assert sg.corpus_from_arrays(X, emotion={"sad": [0, 1, 1, 0], "calm": [True] * 4}).multi_label
    values = np.array([1e-7, np.nan, -2.5, 3], np.float32)
    np.testing.assert_array_equal(sg.corpus_from_arrays(X, ratings={"Arousal": values}).y[:, 0], values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": X[:, 0, 0]}, r"must be \[N, F\]"),
        ({"features": [X[0], X[1, :, :1]]}, "row 1: .* are 1 wide"),
        ({"features": X * np.nan}, "row 0: .* hold NaN"),
        ({"features": [["a"]]}, "not an array of numbers"),
        ({"speaker": [1, 2]}, "speaker has 2 rows, but the features have 4"),
        ({"emotion": np.eye(4)}, "dict of columns"),
        ({"ratings": np.ones(4)}, "needs a name"),
        ({"ratings": {"speaker": np.ones(4)}}, "another meaning"),
        ({"lengths": [1, 1, 1, 4]}, "is 4 in row 3"),
        ({"voice": np.ones(4)}, "must be"),
    ],
)
def test_bad_arrays_are_named(arguments, message):
    with pytest.raises(sg.InputError, match=message):
        sg.corpus_from_arrays(**{"features": X} | arguments)


def test_a_recogniser_learns_from_arrays_and_predicts_on_new_ones(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=240)
    x = 4 * np.eye(3)[y] + rng.normal(size=(240, 3))
    sg.corpus_from_arrays(x[:200], emotion=y[:200], speaker=np.arange(200) // 20, out=tmp_path / "corpus")
    recognizer = sg.EmotionRecognizer(epochs=1, hidden_channels=8).fit(tmp_path / "corpus")
    table = recognizer.predict(sg.corpus_from_arrays(x[200:], ids=range(200, 240)))
    assert table["id"][0] == "200"
    assert (table["prediction"].astype(int) == y[200:]).mean() > 0.9
