import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from speakergraph.cli.app import main
from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion.cross_validation import cross_validate, speaker_parts
from speakergraph.emotion.recognizer import EmotionRecognizer
from speakergraph.errors import InputError

QUICK = {"model": "amfn", "epochs": 1, "hidden_channels": {"audio": 8}}


@pytest.fixture
def corpus():
    return generate_corpus(speakers=5, utterances=16, widths={"audio": 4}, steps=(2, 3))


def test_each_speaker_is_predicted_by_a_run_that_never_met_them(corpus, tmp_path):
    corpus.table.loc[3, "split"] = "none"
    corpus.y[4] = -1
    predictions, scores = cross_validate(corpus, out=tmp_path, **QUICK)

    assert list(predictions["id"]) == list(corpus.table["id"])
    assert (predictions["note"][3], predictions["prediction"].isna().sum()) == ("left out", 1)
    assert sorted(part["speakers"] for part in scores["parts"]) == [
        [name] for name in sorted(set(corpus.table.speaker))
    ]
    for part in scores["parts"]:
        folder, rows = (
            tmp_path / f"part-{part['part']}",
            np.flatnonzero(predictions["part"].fillna(0) == part["part"]),
        )
        met = json.loads((folder / "run.json").read_text())["settings"]["speakers"]
        assert sorted(met + part["speakers"]) == sorted(set(corpus.table["speaker"]))
        expected = EmotionRecognizer.load(folder).probabilities(corpus.select(rows))
        np.testing.assert_allclose(predictions.filter(like="p_").iloc[rows], expected, atol=1e-6)
    scored = predictions.drop([3, 4])
    truth = np.array(corpus.emotions)[corpus.y[scored.index]]
    assert scores["uar"] == pytest.approx(balanced_accuracy_score(truth, scored["prediction"]))
    assert (list(scored["emotion"]), pd.isna(predictions["emotion"][4])) == (list(truth), True)
    assert (scores["count"], len(scores["conditions"])) == (78, 5)
    assert scores["interval"]["low"] < scores["uar"] == pytest.approx(scores["interval"]["estimate"])
    assert json.loads((tmp_path / "scores.json").read_text()) == scores
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == 80
    with pytest.raises(InputError, match="differs in parts"):
        cross_validate(corpus, 2, tmp_path, **QUICK)


def test_parts_keep_speakers_whole_and_ignore_row_order():
    corpus = generate_corpus(speakers=11, utterances=3, widths={"audio": 2})
    parts = speaker_parts(corpus, 3)
    assert sorted(np.bincount(parts)) == [0, 9, 12, 12]
    assert (pd.Series(parts).groupby(corpus.table["speaker"]).nunique() == 1).all()
    order = np.random.default_rng(0).permutation(len(corpus))
    np.testing.assert_array_equal(speaker_parts(corpus.select(order), 3), parts[order])


def test_what_cannot_work_is_named_before_any_training(corpus, tmp_path):
    first = (corpus.table["speaker"] == corpus.table["speaker"][0]).to_numpy()
    cases = {
        "has 2 speakers": corpus.select(slice(32)),
        "no speaker and no voice": replace(corpus, table=corpus.table.assign(speaker=""), voice=None),
        "has no labels": replace(corpus, y=None),
        f"without part .*{corpus.emotions[0]}": replace(
            corpus, y=np.where(first, 0, np.maximum(corpus.y, 1))
        ),
    }
    for message, faulty in cases.items():
        with pytest.raises(InputError, match=message):
            cross_validate(faulty, out=tmp_path / "out", **QUICK)
    assert not (tmp_path / "out").exists()


def test_the_command_on_multi_label_emotions(tmp_path, capsys):
    generate_corpus(6, 12, {"audio": 4}, (2, 3), multi_label=True, out=tmp_path / "corpus")
    arguments = [
        "crossval",
        str(tmp_path / "corpus"),
        "--parts",
        "2",
        "--epochs",
        "1",
        "--out",
        str(tmp_path / "cv"),
    ]
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    shown = capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--json"])
    again = capsys.readouterr()
    scores = json.loads(again.out)
    assert [part["count"] for part in scores["parts"]] == [36, 36]
    assert f"{100 * scores['uar']:.1f}" in shown
    assert "always the majority" in shown
    assert "95% interval" in shown
    assert "cross-validated by speaker in 2 parts" in (tmp_path / "cv" / "report.html").read_text()
    assert "Epoch" not in again.err
