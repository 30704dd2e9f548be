import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from speakergraph import EmotionRecognizer, InputError, load_corpus
from speakergraph.cli.app import main
from speakergraph.corpus.turns import read_turns
from speakergraph.features.transcription import Transcriber


@pytest.fixture(scope="module")
def phone(shared_data):
    return shared_data / "conversations/phone.flac"


@pytest.fixture(scope="module")
def recognizer(shared_data):
    return EmotionRecognizer.load()


@pytest.fixture
def predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["predict", *map(str, arguments), "--out", "out.csv", "--overwrite"])
        return pd.read_csv("out.csv") if not ended.value.code else None

    return run


def test_a_call_gives_turns_a_summary_and_a_plot_and_its_turns_come_back(predict, phone, campplus, tmp_path):
    rows = predict(phone, "--speaker-count", 2, "--rttm", "a.rttm", "--summary", "s.csv", "--plot", "p.svg")
    assert list(rows)[:5] == ["path", "start", "end", "speaker", "prediction"]
    summary = pd.read_csv("s.csv")
    assert list(summary["speaker"]) == ["voice 1", "voice 2"]
    assert summary["talk_seconds"].tolist() == pytest.approx([11, 12], abs=2.5)
    assert "voice 2" in (tmp_path / "p.svg").read_text()
    again = predict(phone, "--turns", "a.rttm")
    pd.testing.assert_frame_equal(again.drop(columns="speaker"), rows.drop(columns="speaker"), atol=1e-4)


def test_the_example_goes_from_a_call_to_its_summary(phone, campplus, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["call_summary.py", str(phone)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/call_summary.py"))
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("voice 2", "Chicago", "talk_seconds"))


def test_given_turns_are_kept_but_long_ones_are_cut(recognizer, phone, campplus, tmp_path):
    (path := tmp_path / "a.srt").write_text(
        "1\n00:00:14,440 --> 00:00:17,770\nSheila\n\n2\n00:00:17,800 --> 00:00:21,470\nDiane\n\n"
        "3\n00:00:21,930 --> 00:00:28,400\nSheila again\n"
    )
    rows = recognizer.predict(phone, turns=path, speaker_count=2)
    assert rows[["start", "speaker", "text"]].to_numpy().tolist() == [
        [14.44, "voice 1", "Sheila"],
        [17.8, "voice 2", "Diane"],
        [21.93, "voice 1", "Sheila again"],
    ]
    (path := tmp_path / "a.rttm").write_text("SPEAKER phone 1 7 22 <NA> <NA> ann <NA> <NA>\n")
    rows = recognizer.predict(phone, turns=path)
    assert (rows["start"].min(), rows["end"].max(), {*rows["speaker"]}) == (7, 29, {"ann"})
    assert (rows["end"] - rows["start"]).max() <= 10


def test_speakers_of_different_recordings_are_kept_apart(phone, tmp_path):
    files = [phone, phone.with_name("meeting-dev00.flac")]
    (path := tmp_path / "a.rttm").write_text("".join(f"SPEAKER {f.stem} 1 8 2 <NA> <NA> A\n" for f in files))
    options = {"audio_encoder": "logmel", "needs_voices": lambda ids: False}
    assert list(load_corpus(files, turns=path, **options).table["speaker"]) == [f"{f}: A" for f in files]
    assert {*load_corpus(files, speaker_count=1, **options).table["speaker"]} == {"voice 1", "voice 2"}


def test_without_campplus_it_says_so_once_and_goes_on(predict, phone, without_campplus, capsys):
    assert predict(phone)["speaker"].notna().all()
    assert capsys.readouterr().err.count("in place of CAM++") == 1


def test_one_word_and_only_music(predict, phone, shared_data, capsys):
    soundfile.write("word.wav", soundfile.read(phone)[0][7 * 16_000 + 5000 : 8 * 16_000 + 5000], 16_000)
    assert len(predict("word.wav", "--summary", "s.csv", "--plot", "p.png")) == 1
    assert pd.read_csv("s.csv").loc[0, "talk_seconds"] == 1
    assert predict("word.wav", "--rttm", "a.rttm", "--speaker-count", 2)["prediction"].notna().tolist() == [
        True
    ]
    assert len(read_turns("a.rttm")) == 1
    music = predict(shared_data / "non-speech/audio/music-Home.mp3", "--summary", "s.csv", "--plot", "p.png")
    assert ({*music["note"]}, pd.read_csv("s.csv").loc[0, "talk_seconds"]) == ({"no speech"}, 0)
    assert "holds no speech" in capsys.readouterr().err


def test_misplaced_options_are_refused(predict, phone, shared_data, capsys):
    for arguments, message in [
        ([phone, "--turns", phone.with_name("meeting-dev00.rttm")], "turns of another recording"),
        ([phone, "--turns", phone.with_suffix(".rttm"), "--speaker-count", 2], "Leave out --speaker-count"),
        ([shared_data / "emodb", "--speaker-count", 2], "already has its rows"),
        ([phone, "--language", "english"], "knows no --language"),
    ]:
        assert predict(*arguments) is None
        assert message in capsys.readouterr().err


def test_words_are_shown_and_cached_and_only_for_speech(recognizer, phone, shared_data, monkeypatch):
    music = shared_data / "non-speech/audio/music-Home.mp3"
    rows = pd.DataFrame(
        {"path": [phone, music, phone], "start": [14.4, 0, 8], "end": [17.8, 5, 10], "text": ["", "", "Mine"]}
    )
    said, *others = recognizer.predict(rows, alone=True, transcribe=True)["text"]
    assert ("Chicago" in said, others) == (True, ["", "Mine"])
    monkeypatch.delattr(Transcriber, "_decode")
    assert recognizer.predict(rows, alone=True, transcribe=True)["text"][0] == said


def test_a_run_that_was_trained_on_words_transcribes_by_itself(shared_data, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKERGRAPH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Transcriber, "_words", lambda _, clips: [f"{len(clip)} Töne" for clip in clips])
    rows = pd.read_csv(shared_data / "emodb/manifest.csv", dtype=str).query("emotion in ['anger', 'sad']")
    rows = rows.groupby(["speaker", "emotion"]).head(2).assign(path=f"{shared_data}/emodb/" + rows["path"])
    rows["split"] = np.select([rows["speaker"] < "12", rows["speaker"] < "16"], ["train", "valid"], "test")
    options = {"audio_encoder": "logmel", "needs_voices": lambda ids: False}
    corpus = load_corpus(rows, transcribe=True, out=tmp_path / "corpus", **options)
    assert set(corpus.widths) == {"audio", "text"}
    EmotionRecognizer(epochs=1).fit(tmp_path / "corpus", tmp_path / "run")
    [row] = EmotionRecognizer.load(tmp_path / "run").predict(rows["path"].iloc[0]).to_dict("records")
    assert (row["text"].endswith(" Töne"), "note" in row) == (True, False)
    with pytest.raises(InputError, match="ready-made features"):
        load_corpus(load_corpus(rows, **options), transcribe=True)
