"""Which encoder a corpus and a run know voices by, and whom a prediction finds."""

import shutil

import numpy as np
import pandas as pd
import pytest

from speakergraph import EmotionRecognizer, InputError, load_corpus
from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import decode
from speakergraph.downloads import UnavailableError
from speakergraph.emotion.graphs import uses_voices
from speakergraph.emotion.settings import Settings
from speakergraph.voice.campplus_encoder import CAMPlusPlusEncoder
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder
from tests.speaker.voices import RATE, voice, write_voices


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_voices(tmp_path_factory.mktemp("voices"), speakers=6, tested=1)


def trained(manifest, **options):
    return EmotionRecognizer(epochs=1, k=4).fit(load_corpus(manifest, audio_encoder="logmel", **options))


@pytest.fixture(scope="module")
def run(manifest, campplus):
    return trained(manifest)


def test_without_campplus_one_line_says_so_and_the_run_keeps_ghostvlad(
    manifest, monkeypatch, caplog, tmp_path
):
    with monkeypatch.context() as patch:
        patch.delenv("SPEAKERGRAPH_MODELS", raising=False)
        trained(manifest).save(tmp_path / "run")
    assert sum("in place of CAM++" in line for line in caplog.messages) == 1
    corpus = EmotionRecognizer.load(tmp_path / "run").corpus(manifest)
    assert (corpus.front_end["voice"]["name"], corpus.voice.shape[1]) == (VoiceEncoder.NAME, 128)


def test_a_run_that_learnt_with_campplus_never_swaps_it(run, manifest, without_campplus):
    with pytest.raises(UnavailableError, match="SPEAKERGRAPH_MODELS"):
        run.predict(manifest)


def test_a_corpus_with_other_voices_is_embedded_again(run, manifest, tmp_path):
    copy = shutil.copytree(manifest.parent, tmp_path / "copy")
    prepared = load_corpus(copy, audio_encoder="logmel", voice_encoder=VoiceEncoder.shipped())
    np.testing.assert_allclose(run.corpus(prepared).voice, run.corpus(manifest).voice, atol=1e-5)
    shutil.rmtree(copy)
    with pytest.raises(InputError, match="another voice encoder"):
        run.evaluate(prepared)


def test_predict_shows_whom_it_found(run, shared_data):
    table = pd.read_csv(shared_data / "emodb/manifest.csv", dtype=str).query("emotion == 'neutral'")
    paths = [shared_data / "emodb" / path for path in table.groupby("speaker").head(3)["path"][:6]]
    assert list(run.predict(paths)["speaker"]) == ["voice 1"] * 3 + ["voice 2"] * 3
    named = pd.DataFrame({"path": [*paths, (np.zeros(RATE), RATE)], "speaker": ["voice 1"] * 3 + [""] * 4})
    assert list(run.predict(named)["speaker"]) == ["voice 1"] * 3 + ["voice 2"] * 3 + [""]
    assert "speaker" not in run.predict(paths, alone=True)


def test_campplus_hears_what_lies_round_the_speech(campplus, shared_data):
    paths = sorted((shared_data / "crema-d/audio").glob("1001_DFA_*"))
    whole = np.stack(campplus([decode(Clip(path)) for path in paths]))
    assert np.median((load_corpus(paths, audio_encoder="logmel").voice * whole).sum(1)) > 0.99


def test_voices_that_cannot_matter_are_not_embedded(run, monkeypatch):
    clips = [(voice(speaker, take), RATE) for speaker in (0, 1) for take in range(6)]
    table = pd.DataFrame({"path": clips, "speaker": np.repeat(["ann", "bo"], 6)})
    expected = run.probabilities(run.corpus(table))
    monkeypatch.delattr(CAMPlusPlusEncoder, "__call__")
    np.testing.assert_allclose(run.probabilities(table), expected, atol=1e-6)
    assert list(run.predict(clips[0])["speaker"]) == ["voice 1"]
    assert len(run.predict(clips, alone=True)) == 12


@pytest.mark.parametrize(
    ("ids", "settings", "used"),
    [
        (["a", ""], {}, True),
        (["a", "b"], {"between_speakers": True}, True),
        (["a", "a"], {"between_speakers": True}, False),
        (["a", "b"], {}, False),
        (["a", "a"], {"layers": {"adjacency": "cosine"}}, True),
        (["a"], {"model": "p-amfn"}, True),
    ],
)
def test_when_voices_matter(ids, settings, used):
    assert uses_voices(pd.Series(ids), Settings(**settings), alone=False) == used
