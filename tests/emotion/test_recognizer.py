from dataclasses import replace

import numpy as np
import pytest
import torch

import speakergraph as sg
from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion import network
from speakergraph.emotion.settings import MODELS


@pytest.fixture(scope="module")
def corpus():
    return generate_corpus(60, 24, steps=(2, 4))


@pytest.fixture(scope="module")
def trained(corpus):
    return sg.EmotionRecognizer(epochs=8).fit(corpus)


@pytest.fixture(scope="module")
def tiny():
    return generate_corpus(10, 12, steps=(1, 3))


def test_the_graph_helps_whole_speakers_and_harms_no_one(corpus, trained):
    ours = {name: scores["uar"] for name, scores in trained.evaluate(corpus)["conditions"].items()}
    plain = sg.EmotionRecognizer("amfn", epochs=8).fit(corpus).evaluate(corpus)
    assert list(ours) == ["whole speaker", "no ids", "alone", "one emotion", "few mixed"]
    assert plain["majority"]["uar"] == 0.25
    assert min(ours["whole speaker"], ours["no ids"]) > plain["uar"] + 0.1
    assert min(ours.values()) > plain["uar"] - 0.05


def test_lone_utterances_are_calibrated_whatever_the_gate_learns(corpus, trained):
    valid = corpus.select(corpus.table["split"] == "valid")
    logits, y = torch.tensor(trained.probabilities(valid, alone=True)).log(), torch.tensor(valid.y)
    balance = 1 / y.bincount()
    sharper, fitted, softer = (
        torch.nn.functional.cross_entropy(scale * logits, y, balance) for scale in (1.1, 1, 0.9)
    )
    assert fitted < min(sharper, softer)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_run_from_a_gpu_predicts_the_same_on_a_cpu(corpus, trained, tmp_path):
    trained.save(tmp_path / "run")
    on_cpu = sg.EmotionRecognizer.load(tmp_path / "run", device="cpu")
    assert trained.device.type == "cuda"
    np.testing.assert_allclose(on_cpu.probabilities(corpus), trained.probabilities(corpus), atol=1e-4)


def test_row_order_and_spilling_to_disk_change_nothing(corpus, trained, monkeypatch):
    expected, order = trained.probabilities(corpus), np.random.default_rng(0).permutation(len(corpus))
    monkeypatch.setattr(network, "MOST_MESSAGE_VALUES_IN_MEMORY", 0)
    np.testing.assert_allclose(trained.probabilities(corpus.select(order)), expected[order], atol=1e-5)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_trains_stores_and_predicts_alone_as_one_row_at_a_time(model, preset, tiny, tmp_path):
    recognizer = sg.EmotionRecognizer(model, preset, epochs=1).fit(tiny, tmp_path)
    alone = sg.EmotionRecognizer.load(tmp_path).probabilities(tiny, alone=True)
    np.testing.assert_allclose(alone.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(recognizer.probabilities(tiny.select([5])), alone[[5]], atol=1e-5)
    assert len(recognizer.network_.members) == (4 if preset == "paper" else 1)


def test_multi_label_emotions_get_thresholds_from_valid_and_skip_unlabelled_cells():
    corpus = generate_corpus(40, 12, steps=(1, 3), multi_label=True)
    corpus.y[::7, 1] = np.nan
    recognizer = sg.EmotionRecognizer(epochs=8).fit(corpus)
    table, rate = recognizer.predict(corpus), np.nanmean(corpus.y[corpus.table["split"] == "valid"], axis=0)
    assert list(table) == ["id", "speaker", *corpus.emotions, *(f"p_{name}" for name in corpus.emotions)]
    np.testing.assert_allclose(recognizer.network_.thresholds.cpu(), rate, atol=0.01)
    assert (table["sad"] == (table["p_sad"] >= float(recognizer.network_.thresholds[3]))).all()
    assert recognizer.evaluate(corpus)["uar"] > 0.6


def test_a_rare_class_is_not_given_up(corpus):
    rare = corpus.select(
        (corpus.y > 0) | (np.arange(len(corpus)) % 8 == 0) | (corpus.table["split"] == "test")
    )
    assert (
        sg.EmotionRecognizer("amfn", epochs=6).fit(rare).evaluate(rare)["per_emotion"]["anger"]["recall"]
        > 0.3
    )


def test_training_is_seeded_blind_to_test_rows_and_leaves_the_global_generator_alone(tiny):
    is_test = (tiny.table["split"] == "test").to_numpy()
    steps = np.repeat(is_test, tiny.lengths)[:, None]
    altered = replace(
        tiny,
        features={n: x + np.float32(50) * steps for n, x in tiny.features.items()},
        y=(tiny.y + is_test) % 4,
    )
    state = torch.get_rng_state()
    runs = [(tiny, 0), (altered, 0), (tiny, 1)]
    first, same, other = (sg.EmotionRecognizer(epochs=2, seed=s).fit(c).probabilities(tiny) for c, s in runs)
    np.testing.assert_allclose(first, same, atol=1e-3)
    assert np.abs(first - other).max() > 0.01
    assert torch.get_rng_state().equal(state)


def test_labels_never_reach_a_prediction(corpus, trained):
    np.testing.assert_allclose(
        trained.probabilities(replace(corpus, y=None)), trained.probabilities(corpus), atol=1e-5
    )


def test_training_stops_when_valid_stops_improving(tiny):
    history = sg.EmotionRecognizer(epochs=60, patience=2, anneal=False).fit(tiny).history_
    scores = [epoch["valid_uar"] for epoch in history]
    assert len(scores) < 60
    assert scores[-3] == max(scores) > max(scores[-2:])


def test_scaling_comes_from_train_and_survives_offsets_and_constant_columns(tiny):
    audio = tiny.features["audio"] + np.float32(1e4)
    audio[:, 0] = 7
    recognizer = sg.EmotionRecognizer(epochs=1).fit(replace(tiny, features={**tiny.features, "audio": audio}))
    train = audio[np.repeat(tiny.table["split"] == "train", tiny.lengths)].astype(float)
    scaling = recognizer.network_.standardize.cpu()
    np.testing.assert_allclose(scaling.mean[-12:], train.mean(0), rtol=1e-6)
    np.testing.assert_allclose(scaling.scale[-12:], [0, *1 / train.std(0)[1:]], rtol=1e-4)


def test_rows_without_input_are_kept_and_a_missing_modality_is_bridged(corpus, trained):
    few = corpus.select(slice(48))
    few.lengths[3], few.table.loc[3, "note"] = 0, "no input"
    del (few := replace(few, features=dict(few.features), present=dict(few.present))).features["visual"]
    del few.present["visual"]
    table = trained.predict(few)
    assert table["prediction"].isna().tolist() == [row == 3 for row in range(48)]
    assert table["note"][[3, 4]].tolist() == ["no input", "no visual"]
    assert (table["prediction"] == np.array(few.emotions)[few.y]).mean() > 0.5
    assert trained.predict(few.select([3]))["p_sad"].isna().all()


def test_neighbours_are_listed_with_their_weights(corpus, trained):
    table = trained.neighbours(corpus.select(slice(3)))
    assert table[["row", "neighbour_row"]].sort_values(["row", "neighbour_row"]).to_numpy().tolist() == [
        [row, other] for row in range(3) for other in range(3) if row != other
    ]
    assert table["same_speaker"].all()
    np.testing.assert_allclose(table["weight"], 1 / 3)


def test_labels_are_matched_by_name_and_unknown_ones_are_left_out(corpus, trained):
    expected = trained.evaluate(corpus)
    reordered = replace(corpus, emotions=corpus.emotions[::-1], y=3 - corpus.y)
    assert trained.evaluate(reordered)["confusion"] == expected["confusion"]
    renamed = trained.evaluate(replace(corpus, emotions=["bored", *corpus.emotions[1:]]))
    assert renamed["left_out"] == expected["per_emotion"]["anger"]["support"]


def test_a_drawn_test_part_is_the_one_that_is_scored(tiny):
    unsplit = replace(tiny, table=tiny.table.assign(split=""))
    recognizer = sg.EmotionRecognizer(epochs=1).fit(unsplit)
    assert recognizer.evaluate(unsplit.select(np.arange(120)[::-1]))["count"] == 24
    assert recognizer.evaluate(unsplit, "all")["count"] == 48


def test_misuse_is_named(tiny, trained):
    narrow = replace(tiny, features={**tiny.features, "audio": tiny.features["audio"][:, :5]})
    for message, call in {
        "no model 'gru'": lambda: sg.EmotionRecognizer("gru"),
        "no device 'tpu'": lambda: sg.EmotionRecognizer(device="tpu"),
        "has not been trained": lambda: sg.EmotionRecognizer().predict(tiny),
        "has no labels": lambda: sg.EmotionRecognizer().fit(replace(tiny, y=None)),
        "needs voice embeddings": lambda: sg.EmotionRecognizer("p-amfn").fit(replace(tiny, voice=None)),
        "'audio': 12.*'audio': 5": lambda: trained.predict(narrow),
        "no split 'dev2'": lambda: trained.evaluate(tiny, "dev2"),
    }.items():
        with pytest.raises(sg.InputError, match=message):
            call()
