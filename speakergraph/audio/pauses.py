"""Cutting a long recording into utterances at its pauses."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from speakergraph.audio.clip import SAMPLE_RATE

LONG_RECORDING_SECONDS = 15.0
_RATE = 50  # loudness frames a second; the lengths below are in frames
_SHORTEST_PAUSE = 15
_MARGIN = 10
_SHORTEST, _LONGEST = 1 * _RATE, 10 * _RATE
_FARTHEST_JOIN = _RATE


def segments(blocks: Iterable[np.ndarray]) -> list[tuple[float, float]]:
    """The start and end in seconds of each stretch of sound, in order and without overlap.

    A pause is 0.3 s or more near the recording's own noise floor. A stretch under 1 s joins a close
    neighbour, and one over 10 s is cut again at its quietest moment. Silence is left out, but a recording
    with no pause, even a silent one, is covered whole.

    Args:
        blocks: The recording's 16 kHz samples, in pieces of any size.
    """
    loudness = _loudness(blocks)
    if not len(loudness):
        return []
    stretches = _join_short(_stretches(loudness))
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


def _loudness(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Decibels in each frame."""
    size, rest, powers = SAMPLE_RATE // _RATE, np.zeros(0, np.float32), [np.zeros(0)]
    for block in blocks:
        samples = np.concatenate([rest, block])
        whole = len(samples) // size * size
        powers.append(samples[:whole].reshape(-1, size).var(axis=1))
        rest = samples[whole:]
    return 10 * np.log10(np.concatenate(powers) + 1e-12)


def _stretches(loudness: np.ndarray) -> list[tuple[int, int]]:
    peak = np.sort(loudness)[-min(len(loudness), _RATE // 5)]  # one click is not the level of the speech
    floor = max(float(np.percentile(loudness, 5)), peak - 60)
    if peak - floor < 6:
        return [(0, len(loudness))]
    loud = np.flatnonzero(loudness > min(floor + 8, (floor + peak) / 2))
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > _SHORTEST_PAUSE) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run) > 3] or [(0, len(loudness))]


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
