import numpy as np
import pytest

from speakergraph.features.mfcc import MFCC

CLIP = (np.random.default_rng(0).normal(0, 0.1, 8000) * np.hanning(8000) ** 0.2).astype(np.float32)


@pytest.mark.parametrize(("count", "bands", "window"), [(16, 24, 320), (40, 64, 400)])
def test_it_agrees_with_librosa(count, bands, window):
    librosa = pytest.importorskip("librosa")
    options = {"n_fft": window, "hop_length": 160, "n_mels": bands, "fmin": 20, "fmax": 7600}
    cepstra = librosa.feature.mfcc(y=CLIP, sr=16_000, n_mfcc=count + 1, pad_mode="reflect", **options)[1:]
    expected = np.vstack([cepstra, librosa.feature.delta(cepstra, width=5, mode="nearest")]).T
    np.testing.assert_allclose(MFCC(count, bands, window)([CLIP])[0], expected, atol=2e-3)


def test_normalisation_and_silence():
    frames, silence = MFCC(normalise=True)([CLIP, np.zeros(800, np.float32)])
    np.testing.assert_allclose([frames.mean(0), frames.std(0) - 1], 0, atol=1e-4)
    np.testing.assert_allclose(silence, 0, atol=0.1)
