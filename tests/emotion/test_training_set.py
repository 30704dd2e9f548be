from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import speakergraph as sg
from speakergraph.audio.augmentation import Augmentation
from speakergraph.cli.app import main
from speakergraph.corpus.combining import APART, combine, merged_probabilities, rival_emotions, row_weights
from speakergraph.corpus.generated import generate_corpus, generate_recordings
from speakergraph.emotion.losses import BalancedLoss
from speakergraph.emotion.training_set import learnt_parts, training_set
from speakergraph.features import cache


def only(corpus, *emotions, names=None):
    """The rows of some emotions, as a corpus that knows no others."""
    numbers = [corpus.emotions.index(name) for name in emotions]
    part = corpus.select(np.isin(corpus.y, numbers))
    return replace(part, y=pd.Index(numbers).get_indexer(part.y), emotions=list(names or emotions))


@pytest.fixture(scope="module")
def whole():
    return generate_corpus(40, 24, widths={"audio": 12}, steps=(1, 3))


def test_emotions_are_joined_by_name_and_speakers_are_kept_apart(whole):
    parts = [
        only(whole, "anger", "sad"),
        only(whole, "happy", "anger", names=["happy", "angry"]),
        only(whole, "neutral"),
    ]
    joined = combine(parts, [0, 1, 2])
    assert joined.emotions == whole.emotions
    assert [joined.emotions[label] for label in joined.y] == [
        part.emotions[label].replace("angry", "anger") for part in parts for label in part.y
    ]
    assert joined.table["speaker"].nunique() == sum(part.table["speaker"].nunique() for part in parts)
    np.testing.assert_array_equal(joined.steps("audio", len(parts[0])), parts[1].steps("audio", 0))
    firsts = np.cumsum([0, len(parts[0]), len(parts[1])])
    assert rival_emotions(joined)[firsts].astype(int).tolist() == [[1, 0, 1, 1], [1, 1, 1, 0], [1, 1, 1, 1]]


def test_a_corpus_of_one_emotion_is_a_class_apart_that_counts_as_that_emotion(whole):
    everyday = only(generate_corpus(20, 24, widths={"audio": 12}, steps=(1, 3), seed=1), "neutral")
    recognizer = sg.EmotionRecognizer(epochs=5).fit([whole, everyday])
    assert (recognizer.emotions_, len(recognizer.network_.offset)) == (whole.emotions, 5)
    probabilities = recognizer.probabilities(everyday.select(everyday.table["split"] == "test"))
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert (probabilities.argmax(1) == whole.emotions.index("neutral")).mean() > 0.5


def test_a_corpus_counts_by_the_root_of_its_size(whole):
    small = only(whole, "sad").select(slice(10))
    weights = row_weights(combine([only(whole, "sad").select(slice(90)), small], [0, 1]))
    assert weights[:90].sum() == pytest.approx(3 * weights[90:].sum())


@pytest.mark.parametrize("binary", [False, True])
def test_an_emotion_that_a_corpus_lacks_is_not_taught_as_absent(binary):
    y, logits = torch.tensor([0, 2]), torch.zeros(2, 3, requires_grad=True)
    loss = BalancedLoss(y, 3, binary)
    loss(logits, loss.targets(y), torch.tensor([[True, True, False], [True, True, True]])).sum().backward()
    assert (logits.grad != 0).tolist() == [[True, True, False], [True, True, True]]


def test_a_run_on_two_corpora_knows_all_their_emotions_and_each_ones_split(whole):
    is_first = (whole.table["speaker"].str[-1] < "5").to_numpy()
    parts = [
        only(whole.select(is_first), "anger", "happy", "neutral"),
        only(whole.select(~is_first), "neutral", "sad"),
    ]
    recognizer = sg.EmotionRecognizer(epochs=5).fit(parts)
    assert recognizer.emotions_ == whole.emotions
    scores = recognizer.evaluate(whole.select(is_first))
    assert (
        scores["per_emotion"]["sad"]["recall"] > 0.25
    )  # though no speaker of this corpus was sad in training
    assert recognizer.evaluate(parts[1], "all")["count"] == (parts[1].table["split"] != "train").sum()


def test_corpora_of_other_features_or_kinds_of_label_are_refused(whole):
    with pytest.raises(sg.InputError, match="other generated features"):
        sg.EmotionRecognizer().fit([whole, generate_corpus(10, 12, widths={"audio": 3})])
    with pytest.raises(sg.InputError, match="Label them alike"):
        sg.EmotionRecognizer().fit([whole, generate_corpus(10, 12, widths={"audio": 12}, multi_label=True)])
    with pytest.raises(sg.InputError, match="cannot be augmented"):
        sg.EmotionRecognizer(augment=1).fit(whole)


def test_only_train_is_augmented_and_by_way_of_the_cache(tmp_path, capsys):
    manifests = [
        generate_recordings(tmp_path / name, speakers=5, takes=2, seed=seed) for seed, name in enumerate("ab")
    ]
    options = {"audio_encoder": "logmel", "column": {"ignore": "text"}}
    corpus = learnt_parts(sg.load_corpus(manifests[0], **options))
    first = training_set([corpus], 2, Augmentation(), "cpu")
    assert first.table["split"].value_counts().to_dict() == {"train": 54, "valid": 6}
    entries = cache.usage()[0]
    np.testing.assert_equal(training_set([corpus], 2, Augmentation(), "cpu").features, first.features)
    assert cache.usage()[0] == entries
    flags = ["--audio-encoder", "logmel", "--column", "ignore=text", "--augment", "1", "--epochs", "1"]
    with pytest.raises(SystemExit, match="0"):
        main(["train", *map(str, manifests), "--out", str(tmp_path / "run"), *flags])
    assert capsys.readouterr().out.count("On the valid speakers of") == 2


def test_a_class_apart_cannot_overrule_a_plain_emotion():
    classes = ["anger", "neutral", "neutral" + APART]
    merged = merged_probabilities(np.array([[0.2, 0.3, 0.5], [0.094, 0.001, 0.905]]), classes)
    np.testing.assert_allclose(merged, [[0.2, 0.8], [0.94, 0.06]])
