"""The one speech detector: whether a clip holds speech, and where."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.audio.level import is_silent, levelled
from speakergraph.audio.silero import FRAME, speech_probabilities

FRAME_SECONDS = FRAME / SAMPLE_RATE
LEAST_EVIDENCE = 0.41
"""The mean probability that some half second must reach. Sneezes and barks get brief, high peaks."""

_EVIDENCE_FRAMES = 16
_LEVEL = 0.1
_FAINT_SPEECH = 0.25
_REACH = SAMPLE_RATE // 4  # how far a soft onset or ending may lie outside what the network finds
_SILENCE_SHARE = 0.003  # of the peak
_EDGE_DB = 22
_TAIL = SAMPLE_RATE // 12
_PART_FRAMES, _RUN_UP_FRAMES, _PARTS_AT_ONCE = 256, 32, 16


def evidence(probabilities: np.ndarray) -> float:
    """The highest mean of any half second of frames."""
    return float(np.convolve(probabilities, np.ones(_EVIDENCE_FRAMES)).max()) / _EVIDENCE_FRAMES


def find_speech(clips: Sequence[np.ndarray], least_evidence: float = LEAST_EVIDENCE) -> list[slice | None]:
    """For each 16 kHz clip, the samples from its first speech to its last, or None if it has none.

    The ends are set by the samples themselves, and not by the network's frames. So neither the gain nor any
    silence round a clip changes what is found.
    """
    sounds = {row: _sound(clip) for row, clip in enumerate(clips) if not is_silent(clip)}
    heard = {row: clips[row][sound] for row, sound in sounds.items() if not is_silent(clips[row][sound])}
    found: list[slice | None] = [None] * len(clips)
    levelled_clips = [np.pad(levelled(samples, _LEVEL), (0, 4 * FRAME)) for samples in heard.values()]
    for row, probabilities in zip(heard, speech_probabilities(levelled_clips) if heard else [], strict=True):
        if evidence(probabilities) >= least_evidence:
            frames = np.flatnonzero(probabilities >= min(_FAINT_SPEECH, least_evidence))
            first = max(frames[0] * FRAME - _REACH, 0)
            loud = _voiced(heard[row][first : (frames[-1] + 1) * FRAME + _REACH])
            start, stop = first + loud.start, min(first + loud.stop + _TAIL, len(heard[row]))
            found[row] = slice(sounds[row].start + start, sounds[row].start + stop)
    return found


def _sound(samples: np.ndarray) -> slice:
    """The clip without any silence at its ends."""
    sizes = np.abs(samples)
    return _extent(sizes >= _SILENCE_SHARE * sizes.max())


def _voiced(samples: np.ndarray) -> slice:
    """From the first moment that is near the peak's power in the band of speech, to the last."""
    band = _moving_sum(samples, 3) / 3 - _moving_sum(samples, 41) / 41  # about 250 to 2,500 Hz
    power = _moving_sum(np.square(band), SAMPLE_RATE // 50 + 1)
    return _extent(power >= 10 ** (-_EDGE_DB / 10) * power.max())


def _moving_sum(values: np.ndarray, width: int) -> np.ndarray:
    sums = np.cumsum(np.pad(values, (width // 2 + 1, width // 2)), dtype=np.float64)
    return sums[width:] - sums[:-width]


def _extent(marks: np.ndarray) -> slice:
    return slice(int(marks.argmax()), len(marks) - int(marks[::-1].argmax()))


def speech_frames(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Whether each 32 ms frame of a recording is speech: faint, but joined to a half second that is sure."""
    probabilities = recording_probabilities(blocks)
    means = _moving_sum(probabilities, _EVIDENCE_FRAMES + 1) / _EVIDENCE_FRAMES
    is_faint = probabilities >= _FAINT_SPEECH
    runs = np.cumsum(~is_faint)
    return is_faint & np.isin(runs, runs[is_faint & (means >= LEAST_EVIDENCE)])


def recording_probabilities(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The probability of speech in each frame of a recording of any length, given in blocks of any size.

    It is heard in parts of 8 s, each at its own level, so that a quiet voice counts as a loud one does.
    """
    results, batch = [np.zeros(0, np.float32)], []
    for part in _parts(blocks):
        batch.append(part if is_silent(part) else levelled(part, _LEVEL))
        if len(batch) == _PARTS_AT_ONCE:
            results, batch = results + speech_probabilities(batch), []
    results += speech_probabilities(batch) if batch else []
    return np.concatenate([part[_RUN_UP_FRAMES:] for part in results])


def _parts(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Each part begins with the last second of the one before, for the network to settle on."""
    run_up, step = _RUN_UP_FRAMES * FRAME, _PART_FRAMES * FRAME
    rest = np.zeros(run_up, np.float32)
    for block in blocks:
        rest = np.concatenate([rest, block])
        while len(rest) >= run_up + step:
            yield rest[: run_up + step]
            rest = rest[step:]
    if len(rest) > run_up:
        yield rest
