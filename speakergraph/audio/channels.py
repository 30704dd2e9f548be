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
_LOUD_RANGE_DB, _OVER_BLEED_DB = 15, 8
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
    lead = {
        (one, other): _lead(levels[one], levels[other], spoken[one].is_active)
        for one in spoken
        for other in spoken
    }
    parties = sorted(spoken, key=lambda channel: -levels[channel].max())
    for louder, softer in combinations(parties.copy(), 2):
        if {louder, softer} <= {*parties} and lead[louder, softer] + lead[softer, louder] < _LEAST_SWING_DB:
            parties.remove(softer)
    if len(spoken) != 1 and not 2 <= len(parties) <= (most or count):
        return {None: _activity(clip)}
    if len(spoken) < count:
        logger.info("%s has no speech on channel %s.", clip, some(sorted({*heard} - {*spoken})))
    for one, other in permutations(parties, 2):
        bleed = levels[other] - lead[other, one]
        spoken[one].is_active[levels[one] < bleed + _OVER_BLEED_DB] = False
    return {channel: spoken[channel] for channel in sorted(parties)}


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


def _lead(level: np.ndarray, other: np.ndarray, is_speech: np.ndarray) -> float:
    """The dB by which a channel's loud speech exceeds another channel, where it does so most."""
    is_loud = is_speech & (level >= np.sort(level[is_speech])[-_LEAST_SPEECH] - _LOUD_RANGE_DB)
    leads = np.sort((level - other)[is_loud])
    return float(leads[-max(_LEAST_SPEECH, len(leads) // 20)])
