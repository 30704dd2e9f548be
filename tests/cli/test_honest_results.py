"""A result is about what it says that it is about."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

import speakergraph as sg
from speakergraph import storage
from speakergraph.cli.app import main
from speakergraph.corpus.generated import generate_corpus, generate_recordings
from speakergraph.corpus.splits import with_splits

QUICK = ["--audio-encoder", "logmel", "--model", "lf-lstm", "--epochs", "2"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    manifest = generate_recordings(tmp_path_factory.mktemp("honest"), speakers=7)
    pd.read_csv(manifest).drop(columns=["split", "text"]).to_csv(manifest, index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["-q", "train", str(manifest), "--out", str(manifest.with_name("run")), *QUICK])
    return manifest.parent


@pytest.fixture
def rows(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return pd.read_csv("manifest.csv")


@pytest.fixture
def command(capsys):
    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return command


def test_corrected_labels_are_another_run(rows, command):
    swapped = rows.assign(
        emotion=rows.groupby("speaker")["emotion"].transform(lambda labels: np.roll(labels, 3))
    )
    swapped.to_csv("swapped.csv", index=False)
    status, _, error = command("train", "swapped.csv", "--out", "run", *QUICK)
    assert (status, "holds a run that differs in data" in error) == (1, True)
    rows[::-1].to_csv("reversed.csv", index=False)
    assert "already holds this run" in command("train", "reversed.csv", "--out", "run", *QUICK)[2]


def test_the_split_survives_edits_renaming_and_copies(rows, tmp_path):
    recognizer = sg.EmotionRecognizer.load("run")
    scores = recognizer.evaluate(rows)
    learnt = rows["speaker"].isin(recognizer._record["speakers"])
    copies = [tmp_path / f"{row}.flac" for row in rows.index]
    for path, copy in zip(rows["path"], copies, strict=True):
        soundfile.write(copy, *soundfile.read(path, dtype="int16"))
    edited = rows.assign(path=copies, speaker="new " + rows["speaker"]).drop(learnt.idxmax())
    assert (scores["count"], recognizer.evaluate(edited)["confusion"]) == (9, scores["confusion"])
    assert [recognizer.evaluate(edited, split)["count"] for split in ("valid", "all")] == [9, 18]
    with pytest.raises(sg.InputError, match="no test rows that the run did not learn from"):
        recognizer.evaluate(edited[learnt.drop(learnt.idxmax())].assign(split="test"))
    with pytest.raises(sg.InputError, match=r"3 rows to score.*means nothing"):
        recognizer.evaluate(rows[~learnt][::3])


def test_a_recording_under_two_names_is_not_held_out(rows, caplog):
    twice = pd.concat([rows.assign(split="train"), rows[:9].assign(speaker="twin", split="test")])
    corpus = with_splits(sg.load_corpus(twice, audio_encoder="logmel"), parts=[])
    assert set(corpus.table["split"][-9:]) == {"none"}
    assert "9 held-out rows are left out" in caplog.text


def test_a_drawn_part_of_a_few_rows_is_refused():
    corpus = generate_corpus(3, 20, widths={"audio": 2})
    corpus.table["split"], corpus.table["speaker"] = "", ["a"] * 55 + ["b"] * 4 + ["c"]
    with pytest.raises(sg.InputError, match="mean nothing"):
        with_splits(corpus)


def test_likely_typos_stop_training(rows, command):
    rows.loc[0, "emotion"], rows.loc[4, "emotion"], rows.loc[8, "speaker"] = "angry", "nuetral", "S01"
    rows.to_csv("typos.csv", index=False)
    status, _, error = command("train", "typos.csv", "--out", "typos", *QUICK)
    assert status == 1
    for pair in (
        "'angry' (clips/s01_anger_1.wav) looks like 'anger'",
        "looks like 'neutral'",
        "'s01' and 'S01'",
    ):
        assert pair in error


def test_a_log_mel_run_ignores_the_gain_and_takes_audio_in_memory(rows):
    recognizer, clips = sg.EmotionRecognizer.load("run"), [soundfile.read(path) for path in rows["path"][:9]]
    expected = recognizer.probabilities(list(rows["path"][:9]), alone=True)
    quiet = recognizer.probabilities([(samples / 16, rate) for samples, rate in clips], alone=True)
    np.testing.assert_allclose(quiet, expected, atol=1e-3)
    assert len(recognizer.predict(clips[0])) == len(recognizer.predict(clips[0][0])) == 1


def test_another_runs_weights_are_refused(rows, tmp_path):
    run = shutil.copytree("run", tmp_path / "run")
    weights = storage.load_tensors(run / "weights.safetensors")
    storage.save_tensors(run / "weights.safetensors", {name: 2 * values for name, values in weights.items()})
    with pytest.raises(sg.InputError, match="belongs to another run"):
        sg.EmotionRecognizer.load(run)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "x.csv", "--neighbours", "./x.csv"], "also another output"),
        (["--out", "clips/s01_sad_1.wav", "--overwrite"], "also an input"),
        (["--out", "clips/s01_sad_2.wav", "--overwrite"], "no kind of table"),
        (["--out", "results/"], "is a folder"),
        (["--out", "p.parquet"], "no kind of table"),
    ],
)
def test_outputs_that_would_lose_or_mislead_are_refused(rows, command, folder, arguments, message):
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    status, _, error = command("predict", "clips/s01_sad_1.wav", "--run", "run", *arguments)
    assert (status != 0, message in error) == (True, True)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_one_broken_file_costs_only_its_row(rows, command, tmp_path):
    (tmp_path / "broken.wav").write_text("not audio")
    pd.DataFrame({"take": [rows["path"][0], tmp_path / "broken.wav", rows["path"][8]]}).to_csv(
        "some.csv", index=False
    )
    out = tmp_path / "p.json"
    status, _, error = command("predict", "some.csv", "--run", "run", "--out", out, "--column", "path=take")
    first, broken, last = json.loads(out.read_text())
    assert (status, "some.csv, row 3" in error, "is not audio" in broken["note"]) == (1, True, True)
    assert [row["prediction"] is None for row in (first, broken, last)] == [False, True, False]


def test_a_full_cache_disk_does_not_stop_predict(rows, tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    monkeypatch.setenv("SPEAKERGRAPH_CACHE", str(tmp_path / "cache"))
    usage = shutil.disk_usage
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: usage(path)._replace(free=9 * (path != tmp_path / "cache"))
    )
    with storage.nameless_file() as file:
        assert str(tmp_path) not in str(tmp_path.joinpath(f"/proc/self/fd/{file.fileno()}").resolve())


def test_a_stored_corpus_is_mapped_read_only(tmp_path):
    generate_corpus(3, 2, out=tmp_path / "corpus")
    assert not sg.Corpus.open(tmp_path / "corpus").features["audio"].flags.writeable
