"""Who spoke when in a recording."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from numbers import Integral

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.ndimage import uniform_filter1d

from speakergraph.audio.channels import find_parties
from speakergraph.audio.checks import duration
from speakergraph.audio.clip import Audio, Clip, as_clip
from speakergraph.audio.decoding import decode_spans
from speakergraph.audio.pauses import NOBODY, RATE, Activity, stretches, utterances
from speakergraph.errors import InputError
from speakergraph.features.cache import FeatureCache
from speakergraph.features.encoding import AudioEncoder
from speakergraph.progress import tracked
from speakergraph.storage import file_digest
from speakergraph.voice.campplus_encoder import is_campplus
from speakergraph.voice.encoders import default_encoder
from speakergraph.voice.pitch import median_octave
from speakergraph.voice.window_clustering import (
    SAME_SPEAKER,
    SAME_SPEAKER_UNLESS_PLAINLY_NOT,
    WINDOW_SECONDS,
    Windows,
    speaker_centres,
)

Parties = dict[int | None, Activity]
MOST_SPEAKERS = 100
# These lengths are in frames. No window spans a pause, since a speaker may change there.
_WINDOW, _HOP, _SHORTEST_WINDOW, _PAUSE, _QUIET = round(WINDOW_SECONDS * RATE), 40, 15, 8, 5
_HELD_PAUSE = 60  # a speaker who goes on within this has kept their turn
_DB_A_SECOND = 60  # how much quieter a moment must be to draw a change of speaker to it
# What a change of speaker must gain, in cosines of whole windows.
_CHANGE_COST, _CHANGE_COST_AT_PAUSE = 0.12, 0.06
_WINDOWS_AT_ONCE = 72


def diarise(recording: Audio, speaker_count: int | None = None, device: str | None = None) -> pd.DataFrame:
    """Find who spoke when.

    Args:
        recording: A file of any length, or ``(samples, rate)``.
        speaker_count: How many people speak. By default that is found.
        device: Where the voice encoder runs. By default a GPU if there is one.

    Returns:
        A row for each utterance of at most 10 s, in order: its ``start`` and ``end`` in seconds, its
        ``channel`` if each party has their own, and its ``speaker``, as ``voice 1``, ``voice 2`` and so on.
    """
    clip = as_clip(recording)
    check_speaker_count(speaker_count)
    duration(clip)  # names whatever is wrong with the file
    parties = find_parties(clip, speaker_count)
    turns = find_turns(clip, parties, lambda: default_encoder(device), speaker_count)
    turns["speaker"] = [f"voice {number + 1}" for number in turns["speaker"]]
    return turns.drop(columns="channel") if None in parties else turns


def check_speaker_count(count: object) -> None:
    if count is not None and not (isinstance(count, Integral) and 1 <= int(count) <= MOST_SPEAKERS):
        raise InputError(
            f"`speaker_count` must be a whole number from 1 to {MOST_SPEAKERS}, but is {count!r}."
        )


def find_turns(
    clip: Clip, parties: Parties, encoder: Callable[[], AudioEncoder], count: int | None = None
) -> pd.DataFrame:
    """Like :func:`diarise`, given the recording's speech. Speakers are numbered from 0, as they appear."""
    spans = {channel: _window_spans(activity.is_active) for channel, activity in parties.items()}
    scores = {channel: np.zeros((len(spans[channel]), 1)) for channel in parties}
    if count != len(parties) and sum(map(len, spans.values())) > 1:
        scores = _speaker_scores(clip, spans, encoder(), count)
    rows = [
        (start, end, channel, f"{channel} {speaker}")
        for channel, activity in parties.items()
        for start, end, speaker in utterances(
            _frame_speakers(activity, spans[channel], scores[channel]), activity.loudness, _HELD_PAUSE
        )
    ]
    turns = pd.DataFrame(sorted(rows), columns=["start", "end", "channel", "speaker"])
    return turns.assign(speaker=pd.factorize(turns["speaker"])[0])


def _window_spans(is_speech: np.ndarray) -> np.ndarray:
    """``[N, 2]`` frames: overlapping windows, spread evenly over each unbroken stretch of speech."""
    spans = []
    for start, end in stretches(np.where(is_speech, 0, NOBODY), _PAUSE):
        if (count := round((end - start - _WINDOW) / _HOP) + 1) > 1:
            spans += [(first, first + _WINDOW) for first in np.linspace(start, end - _WINDOW, count).round()]
        elif end - start >= _SHORTEST_WINDOW:
            spans.append((start, end))
    return np.array(spans, np.int64).reshape(-1, 2)


def _speaker_scores(
    clip: Clip, spans: dict[int | None, np.ndarray], encoder: AudioEncoder, count: int | None
) -> dict[int | None, np.ndarray]:
    """For each channel, the cosine ``[windows, speakers]`` of each window with each speaker."""
    heard = [_embedded(replace(clip, channel=c), found, encoder) for c, found in spans.items() if len(found)]
    seconds = np.concatenate(list(spans.values())) / RATE
    # Each channel gets dimensions of its own, so that no voice on one is like a voice on another.
    voice = block_diag(*(each["voice"] for each in heard))
    windows = Windows(
        voice,
        seconds.mean(axis=1),
        np.diff(seconds)[:, 0],
        np.concatenate([each["octave"] for each in heard]),
    )
    if not (is_audible := voice.any(axis=1)).any():
        return {channel: np.zeros((len(found), 1)) for channel, found in spans.items()}
    is_open = len(spans) == 1 and is_campplus(encoder.settings)
    threshold = SAME_SPEAKER if count or is_open else SAME_SPEAKER_UNLESS_PLAINLY_NOT
    centres = speaker_centres(Windows(*(values[is_audible] for values in windows)), count, threshold)
    ends = np.cumsum(list(map(len, spans.values())))[:-1]
    return dict(zip(spans, np.split(voice @ centres.T, ends), strict=True))


def _embedded(clip: Clip, spans: np.ndarray, encoder: AudioEncoder) -> dict[str, np.ndarray]:
    """Each window's ``voice`` and ``octave``. A file's are cached, so another speaker count costs little."""
    cache = FeatureCache([encoder.settings, "windows"])
    key = None if clip.waveform else [file_digest(clip.path), clip.channel, zlib.crc32(spans.tobytes())]
    if key and (kept := cache.get(key)):
        return kept
    clips = [replace(clip, start=start / RATE, end=end / RATE) for start, end in spans.tolist()]
    decoded = iter(tracked(decode_spans(clips), "Finding speakers", len(clips)))
    voices, octaves = [], list[float]()
    while batch := [window.samples for window in islice(decoded, _WINDOWS_AT_ONCE)]:
        voices.append(np.array(encoder(batch), np.float32))
        octaves += map(median_octave, batch)
    arrays = {"voice": np.concatenate(voices), "octave": np.array(octaves)}
    if key:
        cache.put(key, arrays)
        cache.settle()
    return arrays


def _frame_speakers(activity: Activity, spans: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each frame's speaker, or ``NOBODY``."""
    if not len(spans):
        return np.where(activity.is_active, 0, NOBODY)
    overlaps = spans[1:, 0] < spans[:-1, 1]
    costs = np.where(overlaps, _CHANGE_COST, _CHANGE_COST_AT_PAUSE)
    path = _best_path(scores * np.diff(spans) / _WINDOW, costs)
    changes = np.flatnonzero(np.diff(path))
    boundaries = [
        _boundary(
            spans[at : at + 2], scores[at : at + 2, path[at]] - scores[at : at + 2, path[at + 1]], activity
        )
        for at in changes
    ]
    turn = np.searchsorted(np.sort(boundaries), np.arange(len(activity.is_active)), "right")
    return np.where(activity.is_active, path[[0, *changes + 1]][turn], NOBODY)


def _best_path(scores: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Viterbi's sequence of speakers for ``scores [N, speakers]``, with ``costs [N - 1]`` for a change."""
    totals = scores.astype(float)
    for step in range(1, len(scores)):
        totals[step] += np.maximum(totals[step - 1], totals[step - 1].max() - costs[step - 1])
    path = totals.argmax(axis=1)
    for step in reversed(range(len(scores) - 1)):
        if totals[step, path[step + 1]] >= totals[step].max() - costs[step]:
            path[step] = path[step + 1]
    return path


def _boundary(pair: np.ndarray, leads: np.ndarray, activity: Activity) -> int:
    """The frame at which the speaker changes between two windows, given the first one's lead in each."""
    first, last = pair[0, 1], pair[1, 0]
    if first <= last:  # the longest pause between them
        edges = np.flatnonzero(np.concatenate([[True], activity.is_active[first:last], [True]]))
        longest = np.diff(edges).argmax()
        return first + (edges[longest] + edges[longest + 1] - 1) // 2
    # A quiet moment, near where the lead passes from one to the other.
    crossing = np.interp(leads[0] / max(leads[0] - leads[1], 1e-6), [0, 1], pair.mean(axis=1))
    frames = np.arange(pair[0, 0], pair[1, 1])
    loudness = uniform_filter1d(activity.loudness[frames], _QUIET)
    return int(frames[(loudness + _DB_A_SECOND * np.abs(frames - crossing) / RATE).argmin()])
