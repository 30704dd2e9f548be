"""The MFCC and GhostVLAD front ends' cut of pauses, whose noise identifies the room and not the voice."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.audio.level import is_silent

BLOCK = SAMPLE_RATE // 50
SPEECH_BINS = slice(4, 80)  # 200 to 4,000 Hz: above hum, and inside a telephone's band
SMOOTHING_BLOCKS = 5
MARGIN_BLOCKS = 25
QUIETEST_DB = -90.0
LEAST_RISE_DB = 4.0
SHARE_OF_RANGE = 0.2
WIDEST_RANGE_DB = 50.0
LEAST_SPEECH_SECONDS = 0.3
LEAST_EVIDENCE = 0.05  # low, since a doubtful sound is still rejected by its score
LEVEL = 0.05


def speech_blocks(samples: np.ndarray) -> np.ndarray:
    """Return which 20 ms blocks rise above the clip's own noise floor. Steady sound has none."""
    blocks = samples[: len(samples) // BLOCK * BLOCK].reshape(-1, BLOCK)
    spectra = np.fft.rfft(blocks * np.hanning(BLOCK).astype(np.float32))[:, SPEECH_BINS]
    power = (spectra.real**2 + spectra.imag**2).sum(1) / BLOCK**2
    # Digital silence is left out of the floor, so that padding changes nothing.
    is_speech = power > 10 ** (QUIETEST_DB / 10)
    if is_speech.sum() < SMOOTHING_BLOCKS:
        return np.zeros_like(is_speech)
    padded = np.pad(power[is_speech], SMOOTHING_BLOCKS // 2, "reflect")
    decibels = 10 * np.log10(np.convolve(padded, np.ones(SMOOTHING_BLOCKS), "valid"))
    floor, peak = np.percentile(decibels, [10, 99])
    floor = max(floor, peak - WIDEST_RANGE_DB)
    is_speech[is_speech] = decibels > floor + max(LEAST_RISE_DB, SHARE_OF_RANGE * (peak - floor))
    return is_speech


def speech_seconds(samples: np.ndarray) -> float:
    return float(speech_blocks(samples).sum()) * BLOCK / SAMPLE_RATE


def have_speech(clips: Sequence[np.ndarray]) -> list[bool]:
    """Whether the detector finds speech in each clip, and the cut leaves enough of it to tell a voice by."""
    from speakergraph.audio.detection import find_speech

    enough = [not is_silent(clip) and speech_seconds(clip) >= LEAST_SPEECH_SECONDS for clip in clips]
    spans = iter(find_speech(list(compress(clips, enough)), LEAST_EVIDENCE))
    return [is_enough and next(spans) is not None for is_enough in enough]


def without_long_pauses(samples: np.ndarray) -> np.ndarray:
    """Keep whatever lies within half a second of speech. A clip with no longer pause is unchanged."""
    is_speech = speech_blocks(samples)
    if not is_speech.any():
        return samples
    near = np.convolve(is_speech, np.ones(2 * MARGIN_BLOCKS + 1))[MARGIN_BLOCKS:-MARGIN_BLOCKS] > 0
    return samples[np.pad(near.repeat(BLOCK), (0, len(samples) % BLOCK), "edge")]


def speech_only(samples: np.ndarray) -> np.ndarray:
    """Return the speech, joined up and brought to one level.

    A clip with too little speech is kept whole, and repeated if it is short, so that any encoder can take it.
    """
    is_speech = speech_blocks(samples)
    least = round(LEAST_SPEECH_SECONDS * SAMPLE_RATE)
    if is_speech.sum() * BLOCK >= least:
        samples = samples[: len(is_speech) * BLOCK].reshape(-1, BLOCK)[is_speech].ravel()
    samples = np.resize(samples, max(len(samples), least))
    return (samples - samples.mean()) * np.float32(LEVEL / max(samples.std(), 1e-8))
