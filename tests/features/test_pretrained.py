import copy
import os
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Wav2Vec2FeatureExtractor, WhisperFeatureExtractor, WhisperModel

from speakergraph.errors import InputError
from speakergraph.features import hub
from speakergraph.features.front_ends import make_audio_encoder, same_features
from speakergraph.features.pretrained import DEFAULT_AUDIO_MODEL, PretrainedEncoder
from tests.features.samples import noise, sound, tiny_wav2vec2, tiny_whisper


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return str(folder), tiny_whisper(folder)


def reference_states(encoder, samples):
    """transformers' own encoder, with its fixed length set to the clip's."""
    mel = WhisperFeatureExtractor()(samples, sampling_rate=16_000, padding=False, return_tensors="pt")
    encoder, frames = copy.deepcopy(encoder), mel.input_features.shape[-1] // 2
    encoder.config.max_source_positions = frames
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:frames])
    with torch.no_grad():
        return torch.cat(encoder(mel.input_features, output_hidden_states=True).hidden_states).numpy()


def test_every_whisper_layer_matches_transformers(whisper):
    clips = [sound(2) + noise(32_000) / 10, noise(9_650), sound(0.04)]
    for clip, states in zip(
        clips, PretrainedEncoder(whisper[0], [0, 1, 2, 3], level=None).frames(clips), strict=True
    ):
        np.testing.assert_allclose(states, reference_states(whisper[1], clip), atol=5e-4)


def test_the_default_model_matches_transformers():
    try:
        encoder = PretrainedEncoder(level=None)
    except InputError as error:
        pytest.skip(str(error))
    clip = sound(1) + noise(16_000) / 10
    model = WhisperModel.from_pretrained(
        DEFAULT_AUDIO_MODEL, revision=encoder.settings["revision"], local_files_only=True
    )
    expected = reference_states(model.encoder, clip)[encoder.layers]
    np.testing.assert_allclose(
        encoder([clip])[0], np.hstack(expected.reshape(3, 5, 10, -1).mean(axis=2)), atol=1e-3
    )


def test_the_microphones_gain_changes_nothing(whisper):
    clip = sound() + noise(16_000) / 10
    quiet, loud = PretrainedEncoder(whisper[0])([clip / 30, clip * 2])
    np.testing.assert_allclose(quiet, loud, atol=1e-4)


def test_a_clip_is_the_same_alone_or_in_a_batch(whisper):
    encoder = PretrainedEncoder(whisper[0], [1, 2])
    clips = [noise(count, count) for count in (400, 16_160, 70_001, 333_333, 5_000, 200_000)]
    for clip, features in zip(clips, encoder(clips), strict=True):
        np.testing.assert_allclose(features, encoder([clip])[0], atol=1e-5)
        assert features.shape == (max(1, round(len(clip) / 3200 + 0.02)), 32)


@pytest.mark.parametrize("count", [32_001, 32_319, 63_999, 64_000, 64_001, 96_000])
def test_a_long_clip_keeps_its_frame_rate(whisper, count):
    [states] = PretrainedEncoder(whisper[0], [1]).frames([noise(count)])
    assert states.shape == (1, (count // 160 + 1) // 2, 16)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("wav2vec2", {}),
        ("wav2vec2", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
        ("hubert", {}),
        ("wavlm", {}),
    ],
)
def test_the_wav2vec2_family_matches_transformers(tmp_path, kind, options):
    model, clip = tiny_wav2vec2(tmp_path, kind, **options), noise(8_000) + 0.1
    extractor = Wav2Vec2FeatureExtractor(do_normalize=kind != "wavlm")
    extractor.save_pretrained(tmp_path)
    with torch.no_grad():
        waveform = extractor(clip, sampling_rate=16_000, return_tensors="pt").input_values
        expected = torch.cat(model(waveform, output_hidden_states=True).hidden_states)
    for layers in ([0, 2], [3]):
        states = PretrainedEncoder(str(tmp_path), layers, level=None).frames([noise(400), clip])[1]
        np.testing.assert_allclose(states, expected[layers], atol=1e-4)


def test_a_changed_model_is_another_model(whisper, tmp_path):
    settings = PretrainedEncoder(whisper[0]).settings
    shutil.copytree(whisper[0], tmp_path, dirs_exist_ok=True)
    assert (
        PretrainedEncoder(**settings | {"name": str(tmp_path)}).settings["revision"] == settings["revision"]
    )
    tiny_whisper(tmp_path, seed=1)
    with pytest.raises(InputError, match="not the model"):
        PretrainedEncoder(**settings | {"name": str(tmp_path)})


def test_damaged_weights_are_never_made_up(whisper, tmp_path):
    tiny_wav2vec2(tmp_path / "wav2vec2")
    shutil.copytree(whisper[0], tmp_path / "whisper")
    for folder in tmp_path.iterdir():
        weights = folder / "model.safetensors"
        save_file(
            {name: w.clone() for name, w in load_file(weights).items() if "layers.0" not in name}, weights
        )
        with pytest.raises(InputError, match=r"lacks the weight|not a standard Whisper"):
            PretrainedEncoder(str(folder))([sound()])
        weights.write_bytes(weights.read_bytes()[:100])
        with pytest.raises(InputError, match="cannot be loaded"):
            PretrainedEncoder(str(folder))([sound()])


def test_a_downloaded_model_needs_no_network_and_no_transformers(whisper, tmp_path, monkeypatch):
    repository = tmp_path / "models--someone--tiny"
    shutil.copytree(whisper[0], repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)

    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    monkeypatch.setitem(sys.modules, "transformers", None)
    encoder = PretrainedEncoder(**PretrainedEncoder("someone/tiny").settings)
    assert (encoder.settings["revision"], len(encoder([sound()])[0])) == ("a" * 40, 5)
    with pytest.raises(InputError, match=r"no route.*`audio_encoder` logmel"):
        PretrainedEncoder("someone/other")
    monkeypatch.setitem(sys.modules, "huggingface_hub.constants", None)
    with pytest.raises(InputError, match=r"speakergraph\[pretrained\].*`audio_encoder` logmel"):
        PretrainedEncoder("someone/tiny")


def test_hiss_far_under_the_peak_barely_moves_whisper(whisper):
    tone = np.sin(np.arange(16000, dtype=np.float32) / 5) / 7
    hissing = tone + 1e-3 * np.random.default_rng(0).standard_normal(16000, np.float32)
    masked, plain = (PretrainedEncoder(whisper[0], level=level)([tone, hissing]) for level in (0.1, None))
    assert np.abs(masked[0] - masked[1]).mean() < np.abs(plain[0] - plain[1]).mean() / 2


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty cache of the hub, which is out of reach."""

    def refuse(*_, **__):
        raise OSError("401 Client Error.\n\nCannot access gated repo.\nPlease log in.")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    return tmp_path / "hub" / "models--someone--tiny" / "snapshots"


def test_a_folder_copy_is_the_same_model_and_a_download_by_commit_is_found(whisper, hub_cache, tmp_path):
    shutil.copytree(whisper[0], hub_cache / ("a" * 40))
    recorded = PretrainedEncoder("someone/tiny").settings
    copy = shutil.copytree(whisper[0], tmp_path / "copy")
    (copy / "notes.txt").write_text("mine")
    assert same_features("audio", make_audio_encoder(str(copy), recorded).settings, recorded)


def test_a_default_model_stays_pinned_when_the_hub_moves_on(whisper, hub_cache, tmp_path, monkeypatch):
    content = PretrainedEncoder(whisper[0]).settings["content"]
    monkeypatch.setitem(hub.PINNED, "someone/tiny", ("a" * 40, content))
    monkeypatch.setitem(hub._PINNED_CONTENT, "a" * 40, content)
    shutil.copytree(whisper[0], hub_cache / ("a" * 40))
    tiny_whisper(hub_cache / ("b" * 40), seed=1)
    (hub_cache.with_name("refs")).mkdir()
    (hub_cache.with_name("refs") / "main").write_text("b" * 40)
    settings = PretrainedEncoder("someone/tiny").settings
    assert settings["revision"] == "a" * 40
    format_1 = {key: value for key, value in settings.items() if key != "content"}
    assert same_features("audio", make_audio_encoder(whisper[0], format_1).settings, format_1)


def test_half_a_download_is_no_model_and_the_hubs_advice_is_kept(hub_cache):
    tiny_wav2vec2(hub_cache / ("a" * 40))  # without the file that says how to normalise its input
    with pytest.raises(InputError, match=r"not whole on this machine.*Please log in"):
        PretrainedEncoder("someone/tiny")


def test_the_chosen_device_reaches_the_encoder(whisper, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", "2")
    devices = [make_audio_encoder(whisper[0], device=name)._checkpoint.device for name in ("cpu", None)]
    assert list(map(str, devices)) == ["cpu", "cuda:2"]


def test_a_model_is_looked_for_in_a_new_process(tmp_path):
    code = "from speakergraph.features.pretrained import PretrainedEncoder; PretrainedEncoder()"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], env=offline, capture_output=True, text=True)
    assert "HF_HUB_OFFLINE stops downloads" in result.stderr
