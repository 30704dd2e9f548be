"""From audio to all that a system's scorers read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import safetensors.numpy
import soxr

from speakergraph.audio.checks import check_span, duration
from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.audio.decoding import decode
from speakergraph.audio.degradation import through_channel
from speakergraph.audio.speech import LEAST_SPEECH_SECONDS, have_speech, speech_only, without_long_pauses
from speakergraph.errors import InputError, refuse
from speakergraph.features.encoding import AudioEncoder, encode_clips
from speakergraph.features.mfcc import MFCC
from speakergraph.progress import tracked
from speakergraph.speaker.set_up import quality, spectra
from speakergraph.speaker.settings import EMBEDDING, QUALITY, SET_UP
from speakergraph.voice.campplus_encoder import CAMPlusPlusEncoder
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder

Features = dict[str, np.ndarray]
TOO_LITTLE_SPEECH = f"under {LEAST_SPEECH_SECONDS} s of speech"
# Played this much slower or faster, a clip keeps its set-up but is in another voice.
OTHER_SPEEDS = (0.8, 1.25)
CLIPS_AT_ONCE, SAMPLES_AT_ONCE = 64, 60 * SAMPLE_RATE


@dataclass(frozen=True)
class FrontEnd:
    """Gives each view of a clip, such as MFCC ``[T, D]`` and embeddings ``[rows, d]``.

    CAM++ hears all but the long pauses, as it did in training; the rest hear only the speech. A clip with too
    little speech has no features: it is None.

    Args:
        mfcc: Each view's extractor.
        encoder: The speaker encoder, if any.
        set_up: Whether to add the spectra that show the recording set-up.
        other_voices: Whether to add the views that :func:`in_other_voices` reads.
        keeps_pauses: Whether CAM++ hears the long pauses too, as in its publisher's own use.
        channel: A simulated channel to hear the clips through, if any.
    """

    mfcc: Mapping[str, MFCC]
    encoder: AudioEncoder | None = None
    set_up: bool = False
    other_voices: bool = False
    keeps_pauses: bool = False
    channel: str | None = None

    def features(self, clips: Sequence[np.ndarray]) -> list[Features | None]:
        if self.channel:
            clips = [through_channel(clip, self.channel) for clip in clips]
        is_usable = have_speech(clips)
        usable = list(compress(clips, is_usable))
        views = self._views(usable) if usable else {}
        found = (dict(zip(views, arrays, strict=True)) for arrays in zip(*views.values(), strict=True))
        return [next(found) if is_heard else None for is_heard in is_usable]

    def _views(self, clips: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
        speech, trimmed = list(map(speech_only, clips)), list(map(without_long_pauses, clips))
        views = self._speech_views(speech)
        if isinstance(self.encoder, CAMPlusPlusEncoder):
            views[EMBEDDING] = [
                vector[None] for vector in self.encoder(clips if self.keeps_pauses else trimmed)
            ]
            views[QUALITY] = list(map(quality, trimmed))
        if self.set_up:
            views[SET_UP] = list(map(spectra, trimmed))
        for speed in OTHER_SPEEDS if self.other_voices else ():
            changed = self._speech_views([soxr.resample(samples, speed, 1) for samples in speech])
            views |= {f"{view} at {speed}": arrays for view, arrays in changed.items()}
        return views

    def _speech_views(self, speech: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
        views = {
            view: [frames.astype(np.float16) for frames in mfcc(speech)] for view, mfcc in self.mfcc.items()
        }
        if self.encoder and not isinstance(self.encoder, CAMPlusPlusEncoder):
            embed = self.encoder.embed_speech if isinstance(self.encoder, VoiceEncoder) else self.encoder
            views[EMBEDDING] = [np.atleast_2d(vectors) for vectors in embed(speech)]
        return views

    def hear(self, clips: Sequence[Clip]) -> list[Features | None]:
        """The features of a few clips. Nothing goes in the cache, so a removed speaker leaves no trace."""
        # Format 1 knows a clip by its features' bits, which it took one clip at a time.
        batches = decoded(clips, 1 if self.other_voices and not self.set_up else CLIPS_AT_ONCE)
        return [features for batch in batches for features in self.features(batch)]

    def hear_corpus(self, clips: Sequence[Clip]) -> Iterator[Features | None]:
        """The features of many clips, by way of the cache. All files are checked before this returns."""
        return (
            (safetensors.numpy.load(packed[0].tobytes()) or None) if packed else None
            for packed in encode_clips(clips, [self])
        )

    def check(self, clips: Sequence[Clip]) -> None:
        """List every missing or unreadable file now, ahead of long work."""
        encode_clips(clips, [self])

    @property
    def settings(self) -> dict[str, Any]:
        views = {view: mfcc.settings for view, mfcc in self.mfcc.items()}
        return {**vars(self), "mfcc": views, "encoder": self.encoder and self.encoder.settings}

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each clip's views packed in one array, which is what the cache holds."""
        return [
            np.frombuffer(safetensors.numpy.save(views or {}), np.uint8) for views in self.features(clips)
        ]


def in_other_voices(clip: Features) -> list[Features]:
    """The clip's features at each of ``OTHER_SPEEDS``."""
    return [
        {view: clip[f"{view} at {speed}"] for view in clip if f"{view} at {speed}" in clip}
        for speed in OTHER_SPEEDS
    ]


def decoded(clips: Sequence[Clip], size: int = CLIPS_AT_ONCE) -> Iterator[list[np.ndarray]]:
    """Yield the clips' samples in batches. Faults are raised together, at the start if they show by then."""
    faults, batch = [], []
    for clip in clips:
        try:
            check_span(clip, duration(clip))
        except InputError as error:
            faults.append(str(error))
    refuse(faults)
    for clip in tracked(clips, "Listening") if len(clips) > 1 else clips:
        try:
            batch.append(decode(clip))
        except InputError as error:
            faults.append(str(error))
        if len(batch) == size or sum(map(len, batch)) > SAMPLES_AT_ONCE:
            yield batch
            batch = []
    refuse(faults)
    yield batch
