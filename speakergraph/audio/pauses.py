"""Cutting a long recording into utterances at its pauses."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from speakergraph.audio.clip import SAMPLE_RATE

LONG_RECORDING_SECONDS = 15.0
_RATE = 50  # loudness frames a second; the lengths below are in frames
_SHORTEST_PAUSE = 15
_MARGIN = 10
_SHORTEST, _LONGEST = 1 * _RATE, 10 * _RATE
_FARTHEST_JOIN = _RATE


def segments(blocks: Iterable[np.ndarray], speech: bool = True) -> list[tuple[float, float]]:
    """The start and end in seconds of each stretch of speech, in order and without overlap.

    A pause is 0.3 s or more. A stretch under 1 s joins a close neighbour, and one over 10 s is cut again at
    its quietest moment. A recording in which nothing is found is covered whole, so that it can be marked.

    Args:
        blocks: The recording's 16 kHz samples, in pieces of any size.
        speech: If false, any sound above the recording's noise floor counts, for a run that hears any sound.
    """
    from speakergraph.audio.detection import FRAME_SECONDS, speech_frames

    powers = [np.zeros(0)]
    measured = _measured(blocks, powers)
    is_speech = speech_frames(measured) if speech else np.array([False for _ in measured])
    if not len(loudness := 10 * np.log10(np.concatenate(powers) + 1e-12)):
        return []
    frames = ((np.arange(len(loudness)) + 0.5) / _RATE / FRAME_SECONDS).astype(int)
    active = np.flatnonzero(is_speech[frames] if speech else _is_loud(loudness))
    runs = np.split(active, np.flatnonzero(np.diff(active) > _SHORTEST_PAUSE) + 1)
    stretches = _join_short(
        [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run) > 3] or [(0, len(loudness))]
    )
    # Keep a margin for soft onsets and endings, up to the middle of the pause.
    middles = [(before[1] + after[0]) // 2 for before, after in pairwise(stretches)]
    padded = [
        (max(start - _MARGIN, earliest), min(end + _MARGIN, latest))
        for (start, end), earliest, latest in zip(
            stretches, [0, *middles], [*middles, len(loudness)], strict=True
        )
    ]
    smooth = np.convolve(loudness, np.ones(5), "same")
    return [(start / _RATE, end / _RATE) for stretch in padded for start, end in _cut_long(*stretch, smooth)]


def _measured(blocks: Iterable[np.ndarray], powers: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Pass the blocks on, and append the power of their frames to ``powers``."""
    size, rest = SAMPLE_RATE // _RATE, np.zeros(0, np.float32)
    for block in blocks:
        samples = np.concatenate([rest, block])
        whole = len(samples) // size * size
        powers.append(samples[:whole].reshape(-1, size).var(axis=1))
        rest = samples[whole:]
        yield block


def _is_loud(loudness: np.ndarray) -> np.ndarray:
    peak = np.sort(loudness)[-min(len(loudness), _RATE // 5)]  # one click is not the level of the sound
    floor = max(float(np.percentile(loudness, 5)), peak - 60)
    return (loudness > min(floor + 8, (floor + peak) / 2)) | (peak - floor < 6)


def _join_short(stretches: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join each short stretch across the shorter of its two pauses, if that is short enough."""
    joins = [False] * (len(stretches) - 1)
    pauses = [after[0] - before[1] for before, after in pairwise(stretches)]
    for number, (start, end) in enumerate(stretches):
        sides = [
            side
            for side in (number - 1, number)
            if 0 <= side < len(pauses) and pauses[side] <= _FARTHEST_JOIN
        ]
        if end - start < _SHORTEST and sides:
            joins[min(sides, key=pauses.__getitem__)] = True
    joined = stretches[:1]
    for (start, end), join in zip(stretches[1:], joins, strict=True):
        joined.append((joined.pop()[0] if join else start, end))
    return joined


def _cut_long(start: int, end: int, loudness: np.ndarray) -> list[tuple[int, int]]:
    parts = []
    while end - start > _LONGEST:
        first, last = start + 2 * _SHORTEST, min(start + _LONGEST, end - 2 * _SHORTEST)
        cut = last - int(np.argmin(loudness[last:first:-1]))  # the latest of equally quiet moments
        parts.append((start, cut))
        start = cut
    return [*parts, (start, end)]
