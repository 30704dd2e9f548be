"""Cutting a long recording into utterances at its pauses."""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from speakergraph.audio.clip import SAMPLE_RATE

LONG_RECORDING_SECONDS = 15.0
NOBODY = -1
RATE = 50  # frames a second; the lengths below are in frames
_SHORTEST_PAUSE = 15
_MARGIN = 10
_SHORTEST, _LONGEST = 1 * RATE, 10 * RATE
_FARTHEST_JOIN = RATE


class Activity(NamedTuple):
    """For each 20 ms of a recording, its ``loudness`` in dB, and whether it ``is_active``."""

    loudness: np.ndarray
    is_active: np.ndarray


def find_activity(blocks: Iterable[np.ndarray], speech: bool = True) -> Activity:
    """Find where a recording has speech.

    Args:
        blocks: The recording's 16 kHz samples, in pieces of any size.
        speech: If false, any sound above the recording's noise floor counts, for a run that hears any sound.
    """
    from speakergraph.audio.detection import FRAME_SECONDS, speech_frames

    powers = [np.zeros(0)]
    measured = _measured(blocks, powers)
    is_speech = speech_frames(measured) if speech else np.array([False for _ in measured])
    if not len(loudness := 10 * np.log10(np.concatenate(powers) + 1e-12)):
        return Activity(loudness, np.zeros(0, bool))
    frames = ((np.arange(len(loudness)) + 0.5) / RATE / FRAME_SECONDS).astype(int)
    return Activity(loudness, is_speech[frames] if speech else _is_loud(loudness))


def segments(blocks: Iterable[np.ndarray], speech: bool = True) -> list[tuple[float, float]]:
    """The start and end in seconds of each of the :func:`utterances` in a recording, whoever speaks."""
    loudness, is_active = find_activity(blocks, speech)
    found = utterances(np.where(is_active, 0, NOBODY), loudness)
    return [(start, end) for start, end, _ in found] or in_parts(0, len(loudness) / RATE, loudness)


def utterances(speaker: np.ndarray, loudness: np.ndarray, held: int = 0) -> list[tuple[float, float, int]]:
    """Cut a recording at its pauses and changes of speaker, in order and without overlap.

    A pause is 0.3 s or more. A stretch under 1 s joins a close neighbour of the same speaker, and one over
    10 s is cut again at its quietest moment.

    Args:
        speaker: The number of each frame's speaker, or ``NOBODY``.
        loudness: Each frame's.
        held: A pause of up to this many frames within a speaker's turn is shared by the utterances round it.

    Returns:
        Each utterance's start and end in seconds, and its speaker.
    """
    joined = [
        stretch
        for _, turn in groupby(stretches(speaker, _SHORTEST_PAUSE), lambda stretch: speaker[stretch[0]])
        for stretch in _join_short(list(turn))
    ]
    # Keep a margin for soft onsets and endings, up to the middle of the pause.
    padded = [[max(start - _MARGIN, 0), min(end + _MARGIN, len(loudness))] for start, end in joined]
    for ((earlier, end), (start, _)), (before, after) in zip(pairwise(joined), pairwise(padded), strict=True):
        if before[1] > after[0] or (start - end <= held and speaker[earlier] == speaker[start]):
            before[1] = after[0] = (end + start) // 2
    smooth = _smoothed(loudness)
    return [
        (first / RATE, last / RATE, int(speaker[start]))
        for (start, _), span in zip(joined, padded, strict=True)
        for first, last in _cut_long(span[0], span[1], smooth)
    ]


def stretches(speaker: np.ndarray, pause: int) -> list[tuple[int, int]]:
    """The first and the after-last frame of each run of one speaker that has no gap of ``pause`` frames."""
    active = np.flatnonzero(speaker != NOBODY)
    ends = np.flatnonzero((np.diff(active) > pause) | (np.diff(speaker[active]) != 0)) + 1
    return [(int(run[0]), int(run[-1]) + 1) for run in np.split(active, ends) if len(run) > 3]


def in_parts(start: float, end: float, loudness: np.ndarray) -> list[tuple[float, float]]:
    """A span in seconds, cut at its quietest moments if it is over 10 s."""
    first, frames = round(start * RATE), loudness[round(start * RATE) : round(end * RATE)]
    cuts = [(first + cut) / RATE for cut, _ in _cut_long(0, len(frames), _smoothed(frames))[1:]]
    return list(pairwise([start, *cuts, end])) if end > start else []


def _smoothed(loudness: np.ndarray) -> np.ndarray:
    return np.convolve(loudness, np.ones(5), "same") if len(loudness) else loudness


def _measured(blocks: Iterable[np.ndarray], powers: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Pass the blocks on, and append the power of their frames to ``powers``."""
    size, rest = SAMPLE_RATE // RATE, np.zeros(0, np.float32)
    for block in blocks:
        samples = np.concatenate([rest, block])
        whole = len(samples) // size * size
        powers.append(samples[:whole].reshape(-1, size).var(axis=1))
        rest = samples[whole:]
        yield block


def _is_loud(loudness: np.ndarray) -> np.ndarray:
    peak = np.sort(loudness)[-min(len(loudness), RATE // 5)]  # one click is not the level of the sound
    floor = max(float(np.percentile(loudness, 5)), peak - 60)
    return (loudness > min(floor + 8, (floor + peak) / 2)) | (peak - floor < 6)


def _join_short(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join each short stretch across the shorter of its two pauses, if that is short enough."""
    joins = [False] * (len(spans) - 1)
    pauses = [after[0] - before[1] for before, after in pairwise(spans)]
    for number, (start, end) in enumerate(spans):
        sides = [
            side
            for side in (number - 1, number)
            if 0 <= side < len(pauses) and pauses[side] <= _FARTHEST_JOIN
        ]
        if end - start < _SHORTEST and sides:
            joins[min(sides, key=pauses.__getitem__)] = True
    joined = spans[:1]
    for (start, end), join in zip(spans[1:], joins, strict=True):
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
