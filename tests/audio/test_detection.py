import subprocess
import sys
from importlib.metadata import distribution

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import speakergraph as sg
from speakergraph.audio.augmentation import Augmentation
from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import decode
from speakergraph.audio.detection import find_speech, recording_probabilities
from speakergraph.audio.pauses import segments
from speakergraph.audio.silero import speech_probabilities
from speakergraph.corpus.generated import generate_recordings
from speakergraph.features.rehearing import reheard
from tests.features.samples import noise, sound, write_wav

DIAL_TONE = (np.sin(np.outer(np.arange(48_000) * np.pi / 8000, [350, 440])).sum(1) / 5).astype(np.float32)


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """Generated vowels, which the detector takes for speech."""
    folder = generate_recordings(tmp_path_factory.mktemp("vowels"), speakers=1).parent
    return np.concatenate([decode(Clip(path)) for path in sorted(folder.glob("clips/*neutral*"))])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_network_equals_its_makers(speech):
    theirs = torch.jit.load(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit"))
    clips = [speech, noise(700), DIAL_TONE]
    np.testing.assert_allclose(
        speech_probabilities([speech, noise(600_000)])[0], speech_probabilities(clips)[0], atol=1e-5
    )
    for clip, ours in zip(clips, speech_probabilities(clips), strict=True):
        expected = theirs.audio_forward(torch.from_numpy(clip)[None], 16_000)[0].detach()
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_detection_leaves_torchs_threads_alone():
    code = "import torch, numpy; torch.set_num_threads(2); "
    code += "from speakergraph.audio.detection import find_speech; "
    code += "find_speech([numpy.sin(numpy.arange(9000, dtype='f'))]); assert torch.get_num_threads() == 2"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tones_noise_and_silence_are_not_speech():
    assert find_speech([DIAL_TONE, noise(48_000), np.zeros(9000, np.float32), sound()[:10]]) == [None] * 4


@given(st.integers(0, 20_000), st.integers(0, 20_000), st.sampled_from([1, 1 / 32]))
def test_neither_silence_nor_gain_changes_what_is_heard(speech, before, after, gain):
    padded = np.pad(speech, (before, after)) * np.float32(gain)
    plain, found = find_speech([speech, padded])
    assert found == slice(plain.start + before, plain.stop + before)


def test_a_long_recording_is_cut_to_its_speech_in_any_blocks(speech):
    recording = np.concatenate([DIAL_TONE, noise(96_000) / 50, speech, noise(96_000) / 50, DIAL_TONE])
    [span] = segments(np.array_split(recording, 7))
    assert span == pytest.approx((9, 9 + len(speech) / 16_000), abs=0.5)
    np.testing.assert_array_equal(
        recording_probabilities([recording]), recording_probabilities(np.array_split(recording, 9))
    )


def test_a_row_without_speech_is_marked_unless_such_sounds_are_labelled(speech, tmp_path):
    paths = [
        write_wav(tmp_path / "speech.wav", np.pad(speech, 16_000)),
        write_wav(tmp_path / "tone.wav", DIAL_TONE),
    ]
    corpus = sg.load_corpus(paths, audio_encoder="logmel")
    assert (list(corpus.table["note"]), corpus.lengths[1]) == (["", "no speech"], 0)
    assert 15 < corpus.lengths[0] <= len(speech) / 1600 + 1
    sounds = sg.load_corpus(
        pd.DataFrame({"path": paths, "emotion": ["talk", "tone"]}), audio_encoder="logmel"
    )
    assert sg.load_corpus(paths[1], front_end=sounds.front_end).lengths.tolist() == [30]


def test_a_scene_is_repeatable_and_keeps_the_speech(speech, tmp_path):
    write_wav(tmp_path / "hum.wav", DIAL_TONE)
    for augmentation in (Augmentation(), Augmentation(tmp_path, tmp_path)):
        copies = [augmentation(speech, slice(None), scene) for scene in (0, *range(10))]
        np.testing.assert_array_equal(copies[0], copies[1])
        assert len({copy.tobytes() for copy in copies}) == 10
        assert all(copy.dtype == np.float32 and abs(len(copy) / len(speech) - 1) < 0.12 for copy in copies)
        assert all(0.002 < copy.std() < 0.4 for copy in copies)


def test_real_speech_is_kept_and_real_sounds_are_not(shared_data):
    def share_found(paths):
        return np.mean([span is not None for span in find_speech([decode(Clip(path)) for path in paths])])

    assert share_found(sorted((shared_data / "emovo/audio").iterdir())[::4]) >= 0.99
    assert share_found(sorted((shared_data / "non-speech/audio").glob("esc*"))) <= 0.06


def test_a_run_for_speech_gives_prepared_sounds_no_emotion(shared_data, tmp_path):
    run = sg.EmotionRecognizer("lf-lstm", epochs=1).fit(
        sg.load_corpus(
            pd.read_csv(shared_data / "emovo/manifest.csv")[::5].assign(
                path=lambda rows: f"{shared_data}/emovo/" + rows["path"]
            ),
            audio_encoder="logmel",
            needs_voices=lambda _: False,
        )
    )
    path = write_wav(tmp_path / "tone.wav", DIAL_TONE)
    for inputs in (path, sg.load_corpus(path, audio_encoder="logmel")):
        [row] = run.predict(inputs).to_dict("records")
        assert (pd.isna(row["prediction"]), row["note"]) == (True, "no speech")


def test_a_prepared_corpus_is_cut_again_as_the_run_was(speech, tmp_path):
    path = write_wav(tmp_path / "a.wav", np.concatenate([noise(32_000) / 100, speech, noise(32_000) / 100]))
    prepared = sg.load_corpus(path, audio_encoder="logmel")
    for cut in ({}, {"speech": {"margin": 0}}):
        front_end = {"audio": prepared.front_end["audio"]} | cut
        expected = sg.load_corpus(path, front_end=front_end)
        assert expected.lengths != prepared.lengths
        np.testing.assert_equal(reheard(prepared, front_end, "cpu").features, expected.features)


def test_audio_in_memory_is_encoded_once(speech):
    class Counting:
        def __init__(self):
            self.settings, self.seen = {"counts": True}, 0

        def __call__(self, clips):
            self.seen += len(clips)
            return [np.ones((1, 1), np.float32) for _ in clips]

    corpus = sg.load_corpus([speech, speech, DIAL_TONE], audio_encoder=(encoder := Counting()))
    assert (encoder.seen, list(corpus.table["note"])) == (2, ["", "", "no speech"])
