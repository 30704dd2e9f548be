import numpy as np
import pytest
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from speakergraph.features.logmel import LogMelEncoder
from speakergraph.features.spectra import mel_filters, mel_power
from tests.features.samples import noise, sound


@pytest.mark.parametrize(("count", "n_fft"), [(400, 400), (100_001, 400), (5_000, 512)])
def test_mel_power_matches_transformers(count, n_fft):
    filters = mel_filter_bank(n_fft // 2 + 1, 30, 100.0, 7000.0, 16_000, norm="slaney", mel_scale="slaney")
    expected = spectrogram(noise(count), window_function(n_fft), n_fft, 160, power=2.0, mel_filters=filters)
    found = mel_power(noise(count), mel_filters(30, 100.0, 7000.0, n_fft))
    np.testing.assert_allclose(found, expected.T, rtol=1e-3, atol=1e-8)


def test_log_mel_gives_ten_steps_a_second_and_without_a_level_keeps_the_gain():
    [plain, louder, shortest] = LogMelEncoder(level=None)([noise(32_000), noise(32_000) * 2, sound()[:400]])
    assert (plain.shape, plain.dtype, shortest.shape) == ((20, 80), np.float32, (1, 80))
    np.testing.assert_allclose(louder[:, :40] - plain[:, :40], np.log(4), atol=0.01)
    np.testing.assert_allclose(louder[:, 40:], plain[:, 40:], atol=0.02)
