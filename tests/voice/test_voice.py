import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import decode
from speakergraph.audio.degradation import RANDOM_CHANNEL, through_channel
from speakergraph.audio.speech import speech_only, speech_seconds
from speakergraph.voice.ghostvlad import GhostVLAD, SpeakerNetwork, additive_margin_loss
from speakergraph.voice.ghostvlad_encoder import SHIPPED, VoiceEncoder
from speakergraph.voice.network_training import NetworkTraining
from tests.speaker.voices import RATE, voice


def test_ghostvlad_follows_its_definition():
    torch.manual_seed(0)
    pool, x = GhostVLAD(6, clusters=3, ghosts=2), torch.randn(1, 9, 6)
    shares = pool.assignment(x[0]).softmax(1)
    sums = [sum(shares[t, k] * (x[0, t] - pool.centres[k]) for t in range(9)) for k in range(3)]
    torch.testing.assert_close(pool(x)[0], torch.cat([total / total.norm() for total in sums]))


def test_the_loss_is_equation_1():
    torch.manual_seed(0)
    embedding, classes = torch.randn(1, 8), torch.randn(4, 8)
    cosines = torch.cosine_similarity(embedding, classes)
    own = (30 * (cosines[0] - 0.4)).exp()
    expected = -(own / (own + (30 * cosines[1:]).exp().sum())).log()
    torch.testing.assert_close(additive_margin_loss(embedding, classes, torch.tensor([0])), expected)


def test_every_weight_learns_and_folding_keeps_the_output():
    torch.manual_seed(0)
    network, x = SpeakerNetwork(4), torch.randn(4, 50, 64)
    additive_margin_loss(network(x), torch.randn(4, 128), torch.arange(4)).backward()
    assert all(weight.grad is not None for weight in network.parameters())
    torch.testing.assert_close(network.folded()(x), network.eval()(x), atol=1e-4, rtol=1e-3)


def test_training_separates_speakers_and_is_stored_exactly(tmp_path):
    speakers = np.repeat(np.arange(4), 6)
    clips = [voice(speaker, take % 6) for take, speaker in enumerate(speakers)]
    settings = NetworkTraining(width=4, epochs=20, batch_size=12, speeds=(1.0,), degraded_share=0.2)
    state = torch.get_rng_state()
    encoder = VoiceEncoder.train(clips, speakers, settings=settings)
    encoder.save(tmp_path)
    vectors = np.stack(VoiceEncoder.load(tmp_path)(clips))
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(vectors, encoder(clips))
    cosines, same = vectors @ vectors.T, speakers[:, None] == speakers
    assert cosines[same].mean() > cosines[~same].mean() + 0.5


def test_a_vector_ignores_its_batch_and_the_level():
    encoder = VoiceEncoder.shipped()
    clips = [voice(0), voice(1), voice(2, seconds=25), voice(3)[:500], np.zeros(RATE, np.float32)]
    vectors = np.stack(encoder(clips))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 1, 1, 1, 0], atol=1e-5)
    np.testing.assert_allclose([encoder([2 * clip])[0] for clip in clips], vectors, atol=0.02)
    np.testing.assert_allclose([encoder([clip])[0] for clip in clips], vectors, atol=1e-4)


def test_the_shipped_encoder_is_small_and_needs_no_heavy_library():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 5e6
    assert VoiceEncoder.shipped().settings["revision"] == "3406cf8b44f98c0f"  # stored runs rely on it
    code = "from speakergraph.voice.ghostvlad_encoder import VoiceEncoder; VoiceEncoder.shipped(); "
    code += "import sys; "
    code += "assert not {'sklearn', 'transformers', 'torch_geometric'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_shipped_encoder_follows_unseen_voices_and_not_their_mood(shared_data):
    table = pd.read_csv(shared_data / "crema-d/manifest.csv").query("split == 'test'")
    table = table[table["speaker"].isin(table["speaker"].unique()[:6])].iloc[::5]
    vectors = np.stack(
        VoiceEncoder.shipped()([decode(Clip(shared_data / "crema-d" / p)) for p in table["path"]])
    )
    nearest = (vectors @ vectors.T).argsort(1)[:, -6:-1]
    speaker, emotion = (pd.factorize(table[name])[0] for name in ("speaker", "emotion"))
    assert (speaker[nearest] == speaker[:, None]).mean() > 0.8
    assert (emotion[nearest] == emotion[:, None]).mean() < 0.35


def steady_sounds():
    rng, time = np.random.default_rng(0), np.arange(3 * RATE) / RATE
    noise = rng.normal(0, 0.05, len(time))
    return {
        "zeros": 0 * time,
        "white noise": noise,
        "rumble": np.cumsum(noise) / 30,
        "tone": 0.3 * np.sin(2 * np.pi * 440 * time),
        "noise between zeros": np.pad(noise, 5000),
        "click": noise / 50 + (np.abs(time - 1) < 0.001),
        "nothing": time[:0],
    }


@pytest.mark.parametrize("name", steady_sounds())
def test_steady_sound_is_not_speech(name):
    assert speech_seconds(steady_sounds()[name].astype(np.float32)) < 0.3


def test_pauses_are_cut_and_padding_changes_nothing():
    clip = voice(0, seconds=2)
    assert 1.2 < speech_seconds(clip) < 1.9
    np.testing.assert_array_equal(speech_only(np.pad(clip, 3200)), speech_only(clip))


def test_channels():
    noise = np.random.default_rng(0).normal(0, 0.1, RATE).astype(np.float32)

    def band(channel, low, high):
        heard, original = (
            np.abs(np.fft.rfft(x))[low:high] ** 2 for x in (through_channel(noise, channel), noise)
        )
        return 10 * np.log10(heard.sum() / original.sum())

    assert max(band("8 kHz", 4100, 8000), band("300-3400 Hz", 5000, 8000), band("300-3400 Hz", 0, 100)) < -30
    assert band("300-3400 Hz", 600, 2800) == pytest.approx(0, abs=0.1)
    added = through_channel(noise, "noise at 15 dB") - noise
    assert 20 * np.log10(noise.std() / added.std()) == pytest.approx(15, abs=0.2)
    np.testing.assert_array_equal(*(through_channel(noise, RANDOM_CHANNEL) for _ in range(2)))
