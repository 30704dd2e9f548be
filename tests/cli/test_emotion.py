import errno
import io
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
import soundfile
import torch

import speakergraph as sg
from speakergraph.cli.app import main
from speakergraph.corpus.generated import generate_corpus, generate_recordings
from speakergraph.graph.data import chunks_by_length


def command(capsys, *arguments, status=0):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    printed = capsys.readouterr()
    assert ended.value.code == status, printed.err
    return printed.err if status else printed.out


def process(*arguments):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    words = [sys.executable, "-m", "speakergraph", *map(str, arguments)]
    return subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True)


def finish(running):
    errors = running.communicate(timeout=300)[1]
    assert running.returncode == 0, errors
    return errors


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    manifest = generate_recordings(tmp_path_factory.mktemp("recordings"))
    pd.read_csv(manifest).drop(columns="text").to_csv(manifest, index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(manifest), "--audio-encoder", "logmel", "--out", str(manifest.with_name("run"))])
    return manifest.parent


def test_audio_goes_from_a_manifest_to_scores_and_predictions(recordings, capsys, tmp_path):
    manifest, run = recordings / "manifest.csv", recordings / "run"
    result = json.loads(command(capsys, "evaluate", manifest, "--run", run, "--json"))
    assert (result["count"], len(result["conditions"])) == (18, 5)
    assert result["uar"] > 0.7
    assert "always the majority" in command(capsys, "evaluate", manifest, "--run", run)
    printed = command(capsys, "predict", manifest, "--run", run, "--neighbours", tmp_path / "heard.csv")
    table = pd.read_csv(io.StringIO(printed))
    assert list(table) == ["path", "speaker", "prediction", "p_anger", "p_neutral", "p_sad"]
    assert table["path"].equals(pd.read_csv(manifest)["path"])
    assert set(pd.read_csv(tmp_path / "heard.csv")["row"]) == set(range(len(table)))


def test_a_silent_clip_is_marked_and_given_no_emotion(recordings, capsys, tmp_path):
    soundfile.write(tmp_path / "hush.wav", np.zeros(16000), 16000)
    clips = [tmp_path / "hush.wav", recordings / "clips/s01_sad_1.wav"]
    table = pd.read_csv(io.StringIO(command(capsys, "predict", *clips, "--run", recordings / "run")))
    assert table[["prediction", "note"]].fillna("").to_numpy().tolist() == [["", "silent"], ["sad", ""]]


def test_a_long_recording_gives_a_timeline(recordings, capsys, tmp_path):
    clips = [soundfile.read(path)[0] for path in sorted(recordings.glob("clips/s0[1-3]*"))]
    soundfile.write(tmp_path / "talk.wav", np.concatenate([np.pad(clip, 12000) for clip in clips]), 16000)
    options = ["--run", recordings / "run", "--out", tmp_path / "talk.csv", "--plot", tmp_path / "talk.png"]
    command(capsys, "predict", tmp_path / "talk.wav", *options)
    table = pd.read_csv(tmp_path / "talk.csv")
    assert len(table) > 5
    assert (table["start"][1:].to_numpy() >= table["end"][:-1].to_numpy()).all()
    assert (tmp_path / "talk.png").read_bytes().startswith(b"\x89PNG")


def test_bad_input_ends_in_a_message_and_loses_nothing(recordings, capsys):
    manifest, run = recordings / "manifest.csv", recordings / "run"
    before = manifest.read_bytes()
    assert "--overwrite" in command(
        capsys, "predict", recordings / "clips", "--run", run, "--out", manifest, status=1
    )
    assert "nowhere is not a stored run" in command(capsys, "predict", manifest, "--run", "nowhere", status=1)
    assert "is not a run" in command(capsys, "train", manifest, "--out", recordings, status=1)
    assert manifest.read_bytes() == before


def test_a_full_disk_ends_in_a_remedy(recordings, capsys, tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", refuse)
    arguments = ["train", recordings / "manifest.csv", "--audio-encoder", "logmel", "--out", tmp_path / "run"]
    assert "Free some space" in command(capsys, *arguments, status=1)


def test_the_shipped_model_needs_no_run(shared_data, capsys):
    pytest.importorskip("transformers")
    table = pd.read_csv(io.StringIO(command(capsys, "predict", shared_data / "samples/1001_DFA_ANG_XX.wav")))
    assert table["prediction"].tolist() == ["anger"]


def test_the_demo_says_that_it_is_generated_and_shows_the_gain(capsys):
    printed = command(capsys, "demo")
    whole = {
        line.split()[0]: float(line.split()[1])
        for line in printed.splitlines()
        if "MN " in line or "MFN " in line
    }
    assert "generated" in printed
    assert whole["SaGMN"] > whole["AMFN"] + 10


def test_two_processes_resume_after_one_is_killed_and_agree_with_one(tmp_path):
    corpus, run = generate_corpus(60, 24, steps=(3, 6), out=tmp_path / "corpus"), tmp_path / "run"
    # With a single chunk, each process would predict everything and share nothing.
    assert len(list(chunks_by_length(torch.as_tensor(corpus.lengths), sg.Chunking.max_steps))) > 1
    training = ["train", tmp_path / "corpus", "--out", run, "--epochs", 10, "--devices", 2]
    first = process(*training)
    while not (run / "checkpoint.safetensors").exists():
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.01)
    for child in psutil.Process(first.pid).children():
        child.send_signal(signal.SIGKILL)
    first.communicate(timeout=120)
    assert first.returncode != 0
    assert "Resuming after epoch" in finish(process(*training))

    shared = sg.EmotionRecognizer.load(run)
    single = sg.EmotionRecognizer(epochs=10).fit(corpus)
    assert shared.evaluate(corpus)["uar"] == pytest.approx(single.evaluate(corpus)["uar"], abs=0.06)
    finish(
        process("predict", tmp_path / "corpus", "--run", run, "--out", tmp_path / "two.csv", "--devices", 2)
    )
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "two.csv").filter(like="p_"), shared.probabilities(corpus), atol=1e-4
    )
