from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import fftconvolve

from benchmarks.calls import MUSIC, mixed, read_clips, splice, with_bleed
from benchmarks.diarisation import error_rate
from speakergraph import InputError, diarise
from speakergraph.audio.channels import find_parties
from speakergraph.audio.clip import as_clip
from speakergraph.voice.diarisation import _best_path
from speakergraph.voice.pitch import median_octave
from speakergraph.voice.window_clustering import Windows, speaker_centres


@pytest.fixture(scope="module")
def call(shared_data):
    clips = read_clips(shared_data / "crema-d", ["valid"])
    return splice(clips, 2, 12, shared_data / "non-speech/audio/music-Home.mp3", np.random.default_rng(3))


def generated_windows(speakers, each):
    """Each speaker has four moods, whose windows are closer than those of different moods."""
    rng, speaker = np.random.default_rng(0), np.repeat(np.arange(speakers), each)
    mood = 4 * speaker + rng.integers(4, size=len(speaker))
    voice = rng.normal(size=(speakers, 192))[speaker] + 0.5 * rng.normal(size=(4 * speakers, 192))[mood]
    voice += rng.normal(size=voice.shape) + 0.4 * rng.normal(size=192)
    voice = (voice / np.linalg.norm(voice, axis=1, keepdims=True)).astype(np.float32)
    ones = np.ones(len(voice))
    return Windows(voice, np.arange(len(voice)), 1.5 * ones, np.nan * ones), speaker


@pytest.mark.parametrize(("speakers", "each"), [(1, 1), (1, 40), (3, 20), (12, 30), (4, 1200)])
def test_moods_do_not_split_a_speaker_at_any_length(speakers, each):
    windows, truth = generated_windows(speakers, each)
    centres = speaker_centres(windows)
    assert (
        len(centres) == len(set(zip(truth, (windows.voice @ centres.T).argmax(1), strict=True))) == speakers
    )


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_a_given_count_is_kept(count):
    assert len(speaker_centres(generated_windows(3, 20)[0], count)) == count


@given(st.integers(0, 99), st.integers(1, 6))
def test_the_path_is_the_best_of_all(seed, steps):
    rng = np.random.default_rng(seed)
    scores, costs = rng.random((steps, 3)), rng.random(steps - 1) / 2
    best = max(
        product(range(3), repeat=steps),
        key=lambda path: scores[range(steps), path].sum() - costs @ (np.diff(path) != 0),
    )
    assert tuple(_best_path(scores, costs)) == best


@pytest.mark.parametrize("hertz", [80, 130, 220, 400])
def test_pitch(hertz):
    phase = 2 * np.pi * hertz * np.arange(16_000) / 16_000
    voiced = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 5))
    assert median_octave(voiced) == pytest.approx(np.log2(hertz), abs=0.06)
    assert np.isnan([median_octave(np.zeros(8000)), median_octave(voiced[:100])]).all()


def test_a_call_is_cut_by_speaker_and_its_music_left_out(call, campplus):
    channels, truth = call
    turns = diarise(mixed(channels, np.random.default_rng(0)))
    assert list(turns) == ["start", "end", "speaker"]
    assert list(turns["speaker"].unique()) == ["voice 1", "voice 2"]
    assert error_rate([(truth, turns)]) < 0.1
    assert (turns["end"] - turns["start"]).max() <= 10
    start, end = truth[truth["speaker"] == MUSIC].iloc[0][["start", "end"]]
    assert not ((turns["start"] < end - 0.5) & (turns["end"] > start + 0.5)).any()


@pytest.mark.parametrize("gain", [1, 0.03])
def test_parties_are_found_in_spite_of_bleed_and_gain(call, gain):
    channels, truth = call
    turns = diarise(with_bleed(channels, np.random.default_rng(0)) * [1, gain], speaker_count=2)
    assert set(zip(turns["channel"], turns["speaker"], strict=True)) == {(0, "voice 1"), (1, "voice 2")}
    assert error_rate([(truth, turns)]) < 0.05


@pytest.mark.parametrize("bleed", [0.02, 0.1])
def test_an_echo_in_a_noisy_channel_is_nobody(call, bleed):
    channels, truth = call
    rng = np.random.default_rng(0)
    echo = rng.normal(size=(3200, 1)) * np.exp(-np.arange(3200) / 600)[:, None]
    heard = fftconvolve(channels[:, ::-1], bleed * echo / np.linalg.norm(echo), axes=0)[: len(channels)]
    heard += rng.normal(0, 1e-3, heard.shape)
    turns = diarise(channels + heard, speaker_count=2)
    assert ("channel" in turns, error_rate([(truth, turns)]) < 0.06) == (True, True)
    assert len(find_parties(as_clip(np.c_[channels[:, 0], heard[:, 1]]))) == 1


def test_parties_who_talk_at_once_are_both_heard(call):
    first, second = (channel[channel != 0][:160_000] for channel in call[0].T)
    lead = np.zeros(64_000, np.float32)
    parties = find_parties(as_clip(np.c_[np.r_[first, lead], np.r_[lead, second]]))
    assert min(party.is_active[200:500].mean() for party in parties.values()) > 0.7
    assert list(parties) == [0, 1]


def test_ordinary_stereo_is_one_recording_and_an_empty_channel_is_left_out(call):
    channels = call[0][: 30 * 16_000]
    mono = channels.sum(axis=1)
    panned = channels @ np.array([[1, 0.4], [0.4, 1]])
    for stereo in (np.c_[mono, mono], np.c_[mono, 0.05 * np.roll(mono, 40)], panned):
        assert list(find_parties(as_clip(stereo))) == [None]
    assert list(find_parties(as_clip(np.c_[0 * mono, mono]))) == [1]
    assert list(find_parties(as_clip(channels), most=1)) == [None]


def test_silence_has_no_turns_and_a_count_is_checked():
    assert diarise(np.zeros((32_000, 2), np.float32)).empty
    with pytest.raises(InputError, match="from 1 to 100, but is 0"):
        diarise(np.zeros(16_000, np.float32), 0)
