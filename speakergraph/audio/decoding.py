"""Any clip as mono samples at 16 kHz. A span is always cut from the one timeline of its whole recording."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import soxr

from speakergraph.audio.checks import check_span
from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.audio.container import Block, check_rate, open_track
from speakergraph.errors import InputError
from speakergraph.limits import MAX_CLIP_SECONDS

_LOUDEST_SAMPLE = 100.0
_HISS = 0.003  # -50 dB of full scale
_DEAD_SHARE = 0.01
_RUN_UP_SECONDS = 2  # a codec's frames lean on those before, and so does the resampler
_SHORTEST_SEEK_SECONDS = 30


class Decoded(NamedTuple):
    """A clip's samples, and whether silence stands in for any damaged audio among them."""

    samples: np.ndarray
    is_damaged: bool


def decode(clip: Clip) -> np.ndarray:
    """The clip as float32 mono samples at 16 kHz. A ``start`` below 0 is taken as 0."""
    return next(decode_spans([clip])).samples


def decode_spans(clips: Sequence[Clip]) -> Iterator[Decoded]:
    """Decode clips of one recording and channel, which must be in order of ``start``, in one pass."""
    spans = [
        (
            round(max(clip.start or 0, 0) * SAMPLE_RATE),
            math.inf if clip.end is None else round(clip.end * SAMPLE_RATE),
        )
        for clip in clips
    ]
    blocks, held, reached = _mono_blocks(clips[0], spans[0][0] // SAMPLE_RATE), deque[Block](), 0
    for clip, (first, stop) in zip(clips, spans, strict=True):
        while held and held[0].first + len(held[0].samples) <= first:
            held.popleft()
        while reached < stop and (block := next(blocks, None)):
            if (reached := block.first + len(block.samples)) > first:
                held.append(block)
            if reached - first > (MAX_CLIP_SECONDS + _SHORTEST_SEEK_SECONDS) * SAMPLE_RATE:
                check_span(clip, reached / SAMPLE_RATE)
        inside = [block for block in held if block.first < stop]
        parts = [
            b.samples[max(first - b.first, 0) : int(min(stop - b.first, len(b.samples)))] for b in inside
        ]
        yield Decoded(np.concatenate([np.zeros(0, np.float32), *parts]), any(b.is_lost for b in inside))


def stream(clip: Clip) -> Iterator[np.ndarray]:
    """The clip's whole recording, in blocks, however long it is."""
    return (block.samples for block in _mono_blocks(clip, 0))


def _mono_blocks(clip: Clip, start: int) -> Iterator[Block]:
    """Blocks at 16 kHz, from ``start`` seconds or a little earlier."""
    begin = max(start - _RUN_UP_SECONDS, 0)  # a whole second, where the samples of both rates coincide
    with _source(clip, begin - _RUN_UP_SECONDS if begin > _SHORTEST_SEEK_SECONDS else 0) as (
        rate,
        channels,
        blocks,
    ):
        weights = _channel_weights(clip, channels)
        resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1) if rate != SAMPLE_RATE else None
        position, is_lost = begin * SAMPLE_RATE, False
        for block in blocks:
            if not len(samples := block.samples[max(begin * rate - block.first, 0) :]):
                continue
            if not np.abs(samples).max() <= _LOUDEST_SAMPLE:
                raise InputError(f"{clip} has samples that are NaN or far outside -1 to 1. Scale them.")
            mono = samples[:, 0] if channels == 1 else np.einsum("nc,c->n", samples, weights)
            mono = resampler.resample_chunk(np.ascontiguousarray(mono)) if resampler else mono
            is_lost |= block.is_lost
            if len(mono):
                yield Block(position, mono, is_lost)
                position, is_lost = position + len(mono), False
        if resampler:
            yield Block(position, resampler.resample_chunk(np.zeros(0, np.float32), last=True), is_lost)


@contextmanager
def _source(clip: Clip, start: float) -> Iterator[tuple[int, int, Iterator[Block]]]:
    """Yield the recording's rate, its number of channels, and its blocks."""
    if clip.waveform:
        check_rate(clip, clip.waveform.rate)
        yield clip.waveform.rate, clip.waveform.samples.shape[1], iter([Block(0, clip.waveform.samples)])
    else:
        with open_track(clip) as track:
            yield track.rate, track.channels, track.blocks(start)


def _channel_weights(clip: Clip, channels: int) -> np.ndarray:
    """How to mix the whole recording: evenly, but without dead channels, and not if they cancel."""
    alone = np.eye(channels, dtype=np.float32)
    if clip.channel is not None and clip.channel >= channels:
        raise InputError(
            f"{clip} has no channel {clip.channel}: it has {channels}, which are counted from 0."
        )
    if clip.channel is not None or channels == 1:
        return alone[clip.channel or 0]
    swing, energy, mixed_energy = np.zeros(channels), np.zeros(channels), 0.0
    with _source(replace(clip, channel=None), 0) as (_, _, blocks):
        for block in filter(lambda block: len(block.samples), blocks):
            samples = np.ascontiguousarray(block.samples.T)
            swing, energy = np.maximum(swing, np.ptp(samples, axis=1) / 2), energy + samples.var(axis=1)
            mixed_energy += samples.sum(axis=0).var()
            if swing.min() >= _HISS and mixed_energy >= _DEAD_SHARE * energy.max():
                break
    if mixed_energy < _DEAD_SHARE * energy.max():
        return alone[energy.argmax()]
    is_live = ~(swing < min(_HISS, _DEAD_SHARE * swing.max()))
    return (is_live / is_live.sum()).astype(np.float32)
