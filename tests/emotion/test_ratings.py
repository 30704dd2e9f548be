import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

import speakergraph as sg
from speakergraph.cli.app import main
from speakergraph.corpus.generated import generate_corpus, generate_recordings
from speakergraph.corpus.manifest import read_manifest
from speakergraph.corpus.ratings import Ratings
from speakergraph.emotion import rating_network
from speakergraph.emotion.comparison import SYSTEMS, compare
from speakergraph.emotion.graphs import Utterances
from speakergraph.emotion.normalization import Standardize
from speakergraph.emotion.settings import Settings
from speakergraph.metrics.ratings import concordance
from speakergraph.report.comparison import write_report

QUICK = {"epochs": 1, "hidden_channels": 8}


def speakers_of(y, seed):
    """Arousal ``[speakers, utterances]``, heard through noise and a bias for each speaker."""
    rng = np.random.default_rng(seed)
    heard = y + rng.normal(0, 0.7, (len(y), 1)) + rng.normal(0, 0.4, y.shape)
    x = heard.reshape(-1, 1) * np.linspace(-1, 1, 6) + rng.normal(0, 0.3, (y.size, 6))
    return sg.corpus_from_arrays(
        x, ratings={"arousal": 50 + 10 * y.ravel()}, speaker=np.arange(y.size) // y.shape[1]
    )


@pytest.fixture(scope="module")
def pair():
    corpus = speakers_of(np.random.default_rng(0).normal(size=(60, 24)), 1)
    return [
        sg.EmotionRecognizer(name, epochs=3, hidden_channels=16).fit(corpus) for name in ("amfn", "sagmn")
    ]


def gain(pair, corpus, alone=False):
    theirs, ours = (concordance(corpus.y, each.predict(corpus, alone)[["arousal"]]) for each in pair)
    return ours - theirs


def test_the_graph_takes_off_a_bias_and_leaves_a_level(pair):
    rng = np.random.default_rng(2)
    varied = speakers_of(rng.normal(size=(60, 24)), 3)
    assert gain(pair, varied) > 0.05
    assert gain(pair, varied, alone=True) > -0.02
    for utterances in (3, 24):
        assert (
            gain(pair, speakers_of(rng.normal(size=(80, 1)) + rng.normal(0, 0.2, (80, utterances)), 4))
            > -0.02
        )


def test_a_speaker_aroused_throughout_stays_aroused_and_an_outburst_stands_out(pair):
    y = np.full((40, 20), 1.5)
    y[20:, 1:] = -1
    together, alone = (
        pair[1].predict(speakers_of(y, 5), alone)["arousal"].to_numpy().reshape(y.shape)
        for alone in (False, True)
    )
    assert together[:20].mean() > alone[:20].mean() - 1 > 55
    assert together[20:, 0].mean() > alone[20:, 0].mean() - 2


def test_a_stored_run_gives_the_same_estimates_in_any_row_order(pair, tmp_path):
    corpus = speakers_of(np.random.default_rng(6).normal(size=(3, 9)), 7)
    pair[1].save(tmp_path / "run")
    table = sg.EmotionRecognizer.load(tmp_path / "run").predict(corpus.select(slice(None, None, -1)))
    assert list(table) == ["id", "speaker", "arousal"]
    np.testing.assert_allclose(table["arousal"][::-1], pair[1].predict(corpus)["arousal"], atol=1e-3)


def test_the_ridge_path_points_where_scikit_learns_does(monkeypatch):
    monkeypatch.setattr(rating_network, "RIDGES", (0.3,))
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 5))
    x = (x - x.mean(0)) / x.std(0)
    y = x @ rng.normal(size=(5, 2)) + rng.normal(size=(80, 2))
    y[:30, 1] = np.nan
    corpus = sg.corpus_from_arrays(x, ratings={"a": y[:, 0], "b": y[:, 1]}, speaker=range(80))
    graph, path = Utterances.of(corpus).graph(Settings()), rating_network.RidgePath(5, 2)
    path.fit(graph, graph, Standardize(corpus.widths, 0))
    for weight, rows, values in zip(path.weight.numpy(), (slice(80), slice(30, 80)), y.T, strict=True):
        expected = Ridge(0.3 * len(x[rows])).fit(x[rows], values[rows]).coef_
        np.testing.assert_allclose(
            weight / np.linalg.norm(weight), expected / np.linalg.norm(expected), atol=1e-4
        )


def test_a_missing_rating_has_no_gradient():
    y = torch.tensor([[1.0, 2.0], [3.0, torch.nan], [2.0, 4.0]])
    loss, outputs = rating_network.RatingLoss(y), torch.full((3, 2), 0.3, requires_grad=True)
    loss(outputs, loss.targets(y)).sum().backward()
    assert torch.equal(outputs.grad != 0, ~y.isnan())


def test_every_model_learns_ratings_with_gaps_and_is_reported(tmp_path):
    corpus = generate_corpus(25, 10, {"audio": 6, "text": 3}, (3, 5), rated=True)
    corpus.y[::3, 0] = corpus.y[::4, 1] = np.nan
    comparison = compare(corpus, tmp_path, seeds=1, **QUICK)
    assert list(comparison.results["systems"]) == list(SYSTEMS)
    for name, system in comparison.results["systems"].items():
        assert system["mean"]["correlation"] > 0.2, name
        assert system["interval"]["estimate"] == pytest.approx(system["mean"]["concordance"])
    json.dumps(comparison, allow_nan=False)
    write_report(comparison, tmp_path / "report.html")
    assert "one level of valence" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "report-figures" / "estimates.pdf").exists()
    assert pd.read_csv(tmp_path / "report-tables" / "ratings-mae.csv")["MAE"][0] == "Always the mean"


def test_the_paper_preset_has_a_model_for_each_rating_and_corpora_may_differ_in_theirs():
    both, other = (generate_corpus(5, 8, {"audio": 3}, (2, 3), seed=seed, rated=True) for seed in (0, 1))
    recognizer = sg.EmotionRecognizer(preset="paper", **QUICK).fit(
        [both, sg.load_corpus(other, ratings="valence")]
    )
    assert len(recognizer.network_.members) == 2
    assert recognizer.predict(both)[["arousal", "valence"]].stack().between(1, 7).all()
    with pytest.raises(sg.InputError, match="arousal seems to be on several scales"):
        recognizer.fit([both, replace(other, y=other.y / 7)])
    with pytest.raises(sg.InputError, match="valence has one value"):
        recognizer.fit(replace(both, y=both.y * np.float32([1, 0])))


def test_the_commands_go_from_a_manifest_to_scores(tmp_path, capsys, without_campplus):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, arguments)))
        return capsys.readouterr().out

    manifest, out = generate_recordings(tmp_path, speakers=5), tmp_path / "run"
    table = pd.read_csv(manifest).drop(columns="text")
    table["Emo Act"] = table["emotion"].map({"sad": 1.0, "neutral": 3.0, "anger": 5.0})
    table["happy"] = (6 - table["Emo Act"]).mask(table.index % 4 == 0)
    table.drop(columns="emotion").to_csv(manifest, index=False)
    options = ["--ratings", "Emo Act,happy", "--audio-encoder", "logmel", "--epochs", 1]
    assert "always the mean" in run("train", manifest, "--out", out, *options)
    header = run("predict", manifest, "--run", out).splitlines()[0]
    assert header.startswith("path,speaker,Emo Act,happy")
    recognizer = sg.EmotionRecognizer.load(out)
    session, clips = recognizer.session(), [tmp_path / path for path in table["path"][:4]]
    live = [session.add(clip, "ann") for clip in clips][-1]
    together = recognizer.predict(pd.DataFrame({"path": clips, "speaker": "ann"}))
    assert live["happy"] == pytest.approx(together["happy"].iloc[-1], abs=1e-3)
    assert sg.summarise(together)["mean_happy"].between(1, 5).all()
    table.drop(columns="happy").to_csv(tmp_path / "fewer.csv", index=False)
    scores = json.loads(run("evaluate", tmp_path / "fewer.csv", "--run", out, "--json"))
    assert scores["per_rating"]["Emo Act"]["correlation"] > 0.7
    assert scores["per_rating"]["happy"]["support"] == 0
    assert "Pooled concordance" in run("crossval", manifest, "--parts", 2, "--out", tmp_path / "cv", *options)
    predictions = pd.read_csv(tmp_path / "cv" / "predictions.csv")
    np.testing.assert_array_equal(predictions["true_happy"], table["happy"])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (Ratings(("mood",)), "no column called mood"),
        (Ratings(("valence",)), "row 3: valence is 'high'"),
        (Ratings(("size",)), "row 2: size is 1e.30"),
        ("arousal", "on a scale, so they are ratings"),
    ],
)
def test_bad_ratings_are_named(tmp_path, labels, message):
    (tmp_path / "m.csv").write_text("text,arousal,valence,size\na,-0.5,1,1e30\nb,0.2,high,1\nc,0.7,2,1\n")
    with pytest.raises(sg.InputError, match=message):
        read_manifest(tmp_path / "m.csv", labels)
    assert list(read_manifest(tmp_path / "m.csv").table.select_dtypes(float)) == ["arousal"]


def test_a_stranger_who_says_a_learnt_sentence_is_still_scored():
    corpus = generate_corpus(10, 8, {"text": 3}, (2, 2))
    for row in (50, 70):  # one in valid, one in test
        corpus.features["text"] = steps = corpus.features["text"].copy()
        steps[2 * row : 2 * row + 2] = steps[:2]
    recognizer = sg.EmotionRecognizer("amfn", **QUICK).fit(corpus)
    assert [recognizer.evaluate(corpus, part)["count"] for part in ("valid", "test")] == [16, 16]
