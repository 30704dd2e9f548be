import resource
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer import Typer
from typer.testing import CliRunner

from speakergraph.cli.cache import cache
from speakergraph.cli.prepare import prepare
from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.generated import generate_recordings
from speakergraph.emotion.inputs import load_corpus
from speakergraph.features.cache import usage

PREPARE = ["prepare", "manifest.csv", "--audio-encoder", "logmel", "--out", "corpus"]


def run(*arguments):
    app = Typer()
    app.command()(prepare)
    app.command()(cache)
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKERGRAPH_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    manifest = generate_recordings(tmp_path, speakers=4, takes=1)
    pd.read_csv(manifest).drop(columns="text").to_csv(manifest, index=False)


def test_prepare_says_what_it_stored_and_what_would_stop_training(tmp_path):
    manifest = tmp_path / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("s04,sad", "s01,fear\x1b[2J"))
    printed = run(*PREPARE)
    assert len(Corpus.open("corpus")) == 12
    for part in ("audio (80 wide)", "train 6", "s01 (train and test)", "train has the emotion fear"):
        assert part in printed
    assert "\x1b" not in printed


def test_the_cache_is_shown_and_cleared_and_nothing_else_is_removed(tmp_path):
    run(*PREPARE)
    (tmp_path / "cache" / "mine.txt").touch()
    assert run("cache").startswith(f"{tmp_path / 'cache'}: 48 entries")
    assert "0 entries, 0.0 MB" in run("cache", "--clear")
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["mine.txt"]


def test_after_a_kill_the_work_done_is_kept_and_the_litter_cleared(tmp_path):
    script = """
import os, signal
from speakergraph.corpus.corpus import CorpusWriter
from speakergraph.emotion.inputs import load_corpus
CorpusWriter._store = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
load_corpus("manifest.csv", audio_encoder="logmel", out="corpus")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert (usage()[0], (tmp_path / "corpus").exists()) == (48, False)
    run(*PREPARE)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "clips", "corpus", "manifest.csv"]
    np.testing.assert_equal(Corpus.open("corpus").features, load_corpus(".", audio_encoder="logmel").features)


@pytest.mark.parametrize("room", [1_000, 20_000])
def test_a_full_disk_leaves_nothing_behind(tmp_path, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            load_corpus("manifest.csv", audio_encoder="logmel", out="corpus")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [*tmp_path.rglob("*partial*"), *tmp_path.glob("corpus")]
    assert "12 (" in run(*PREPARE)
