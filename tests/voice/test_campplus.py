import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.campplus import plain_network
from speakergraph import InputError
from speakergraph.downloads import UnavailableError
from speakergraph.voice.campplus import CAMPlusPlus
from speakergraph.voice.campplus_encoder import FILE, CAMPlusPlusEncoder
from speakergraph.voice.filterbank import filterbank
from tests.speaker.voices import RATE, voice


@pytest.fixture(scope="module")
def weights(campplus):
    return torch.load(campplus.path, weights_only=True)


@pytest.mark.parametrize("span", ["phone_8-10", "phone_10-25", "meeting-dev00_2-3"])
def test_the_publishers_embeddings_and_kaldis_filterbank(span, campplus, shared_data):
    if not (path := campplus.path.with_name("campplus_expected.npz")).exists():
        pytest.skip(f"there is no {path}")
    name, seconds = span.split("_")
    start, stop = (RATE * int(second) for second in seconds.split("-"))
    samples, _ = soundfile.read(shared_data / f"conversations/{name}.flac", start=start, stop=stop)
    with np.load(path) as expected:
        frames, vector = expected[f"{span}/fbank"], expected[f"{span}/embedding"]
    np.testing.assert_allclose(filterbank(samples)[:50], frames, atol=1e-3)
    assert campplus([samples])[0] @ vector / np.linalg.norm(vector) > 0.99999


@settings(max_examples=4)
@given(st.lists(st.integers(3, 450), max_size=3))
def test_a_batch_gives_what_the_plain_network_gives_each_clip(campplus, weights, lengths):
    generator = torch.Generator().manual_seed(0)
    clips = [2 * torch.randn(length, 80, generator=generator) for length in (201, *lengths, 3)]
    expected = torch.stack([plain_network(weights, clip) for clip in clips])
    torch.testing.assert_close(campplus.network(clips), expected, atol=2e-4, rtol=1e-4)


def test_folding_holds_for_a_batch_norm_of_any_sign(weights):
    name, frames = "xvector.block2.tdnnd3.nonlinear1.batchnorm.weight", filterbank(voice(0))
    changed = {**weights, name: weights[name] * (torch.arange(len(weights[name])) % 3 - 1)}
    torch.testing.assert_close(
        CAMPlusPlus(changed)([frames])[0], plain_network(changed, frames), atol=2e-4, rtol=0
    )


def test_any_clip_gets_one_vector_whatever_its_batch(campplus):
    silent, empty = np.zeros(RATE, np.float32), np.zeros(0, np.float32)
    clips = [voice(0), silent, voice(2, seconds=31), voice(3)[:500], empty, voice(1)[::-1]]
    vectors = np.stack(campplus(clips))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 0, 1, 1, 0, 1], atol=1e-5)
    np.testing.assert_allclose([campplus([clip])[0] for clip in clips], vectors, atol=1e-5)
    assert campplus([]) == []


def test_one_download_serves_from_then_on(campplus, without_campplus, monkeypatch, tmp_path):
    monkeypatch.setenv("SPEAKERGRAPH_CACHE", str(tmp_path))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=campplus.path.parent)
    ) as server:
        monkeypatch.setenv("SPEAKERGRAPH_CAMPPLUS_URL", f"http://127.0.0.1:{server.server_port}/{FILE}")
        threading.Thread(target=server.handle_request, daemon=True).start()
        downloaded = CAMPlusPlusEncoder()
    assert downloaded.path.is_relative_to(tmp_path)
    np.testing.assert_array_equal(CAMPlusPlusEncoder()([voice(0)]), campplus([voice(0)]))


def test_a_folder_must_hold_the_published_file(campplus, tmp_path):
    assert CAMPlusPlusEncoder(campplus.path.parent).settings == campplus.settings
    (tmp_path / FILE).write_bytes(b"another model")
    with pytest.raises(InputError, match="not the published file"):
        CAMPlusPlusEncoder(tmp_path)


def test_the_remedies_are_named_where_it_cannot_be_had(without_campplus):
    with pytest.raises(UnavailableError, match="SPEAKERGRAPH_MODELS"):
        CAMPlusPlusEncoder()
