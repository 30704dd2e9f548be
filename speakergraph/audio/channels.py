"""Telling a recording with a party on each channel from ordinary stereo."""

import logging
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
from scipy.ndimage import uniform_filter1d

from speakergraph.audio.clip import Clip
from speakergraph.audio.container import open_track
from speakergraph.audio.decoding import stream
from speakergraph.audio.pauses import RATE, Activity, find_activity
from speakergraph.errors import some
from speakergraph.progress import tracked

logger = logging.getLogger(__name__)

# Two microphones in one place, or a mix that pans its voices, stay well under this.
_LEAST_SWING_DB = 24
_LOUD_RANGE_DB, _OVER_BLEED_DB, _OVER_FLOOR_DB = 15, 10, 5
_SMOOTHING, _LEAST_SPEECH = RATE // 4, RATE // 2


def find_parties(clip: Clip, most: int | None = None) -> dict[int | None, Activity]:
    """The speech of each channel that has a party of its own; or else, under ``clip.channel``, all of it.

    Two channels hold different parties if the balance between them swings widely, whatever their gains. What
    a channel picks up of another's party is not its speech. With more parties than ``most``, all are mixed.
    """
    if clip.channel is not None or (count := _channel_count(clip)) == 1:
        return {clip.channel: _activity(clip)}
    heard = {channel: _activity(replace(clip, channel=channel)) for channel in range(count)}
    spoken = {channel: found for channel, found in heard.items() if found.is_active.sum() >= _LEAST_SPEECH}
    levels = {channel: _level(found.loudness) for channel, found in spoken.items()}
    floors = {channel: np.percentile(level, 5) + _OVER_FLOOR_DB for channel, level in levels.items()}
    leads = {
        (one, other): (levels[one] - levels[other])[_is_loud(levels[one], floors[one], spoken[one].is_active)]
        for one, other in permutations(spoken, 2)
    }
    most_lead = {pair: _near_top(values) for pair, values in leads.items()}
    parties = sorted(spoken, key=lambda channel: -levels[channel].max())
    for louder, softer in combinations(parties.copy(), 2):
        swing = most_lead[louder, softer] + most_lead[softer, louder]
        if {louder, softer} <= {*parties} and swing < _LEAST_SWING_DB:
            parties.remove(softer)
    if len(spoken) != 1 and not 2 <= len(parties) <= (most or count):
        return {None: _activity(clip)}
    if len(spoken) < count:
        logger.info("%s has no speech on channel %s.", clip, some(sorted({*heard} - {*spoken})))
    own = {channel: spoken[channel].is_active.copy() for channel in sorted(parties)}
    for one, other in permutations(parties, 2):
        even, theirs = (most_lead[other, one] - most_lead[one, other]) / 2, leads[other, one]
        usual_lead = np.median(theirs[theirs > (even + most_lead[other, one]) / 2])  # while they talk alone
        is_bleed = levels[other] - levels[one] > max(usual_lead - _OVER_BLEED_DB, even)
        own[one] &= ~(is_bleed | (spoken[other].is_active & (levels[one] < floors[one])))
    return {channel: Activity(spoken[channel].loudness, own[channel]) for channel in own}


def _channel_count(clip: Clip) -> int:
    if clip.waveform:
        return clip.waveform.samples.shape[1]
    with open_track(clip) as track:
        return track.channels


def _activity(clip: Clip) -> Activity:
    return find_activity(tracked(stream(clip), "Finding speech"))


def _level(loudness: np.ndarray) -> np.ndarray:
    """Over a quarter second, so that a delay between the channels does not count."""
    return 10 * np.log10(uniform_filter1d(10 ** (loudness / 10), _SMOOTHING).clip(min=1e-12))


def _is_loud(level: np.ndarray, floor: float, is_speech: np.ndarray) -> np.ndarray:
    """A channel's loudest speech is its own party's, if it has one."""
    return is_speech & (level >= max(np.sort(level[is_speech])[-_LEAST_SPEECH] - _LOUD_RANGE_DB, floor))


def _near_top(values: np.ndarray) -> float:
    rank = max(_LEAST_SPEECH, len(values) // 20)
    return float(np.sort(values)[-rank]) if len(values) >= rank else -np.inf
