"""From audio to all that a system's scorers read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from speakergraph.audio.checks import check_span, duration
from speakergraph.audio.clip import Audio, Clip, as_clips
from speakergraph.audio.decoding import decode
from speakergraph.audio.degradation import through_channel
from speakergraph.audio.speech import LEAST_SPEECH_SECONDS, has_speech, speech_only
from speakergraph.errors import InputError, refuse
from speakergraph.features.encoding import AudioEncoder, encode_clips
from speakergraph.features.mfcc import MFCC
from speakergraph.progress import tracked
from speakergraph.speaker.settings import EMBEDDING
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder

Features = dict[str, np.ndarray]
TOO_LITTLE_SPEECH = f"under {LEAST_SPEECH_SECONDS} s of speech"


@dataclass(frozen=True)
class FrontEnd:
    """Cuts a clip's pauses, and gives each view of its speech: MFCC ``[T, D]``, embeddings ``[rows, d]``.

    A clip with too little speech has no features: it is None.

    Args:
        mfcc: Each view's extractor.
        encoder: The speaker encoder, if any.
        channel: A simulated channel to hear the clips through, if any.
    """

    mfcc: Mapping[str, MFCC]
    encoder: AudioEncoder | None = None
    channel: str | None = None

    def features(self, clips: Sequence[np.ndarray]) -> list[Features | None]:
        if self.channel:
            clips = [through_channel(clip, self.channel) for clip in clips]
        rows = [row for row, clip in enumerate(clips) if has_speech(clip)]
        speech = [speech_only(clips[row]) for row in rows]
        views = {
            view: [frames.astype(np.float16) for frames in mfcc(speech)] for view, mfcc in self.mfcc.items()
        }
        if self.encoder and speech:
            embed = self.encoder.embed_speech if isinstance(self.encoder, VoiceEncoder) else self.encoder
            views[EMBEDDING] = [np.atleast_2d(vectors) for vectors in embed(speech)]
        found = {
            row: {view: arrays[place] for view, arrays in views.items()} for place, row in enumerate(rows)
        }
        return [found.get(row) for row in range(len(clips))]

    def hear(self, audio: Sequence[Audio]) -> list[Features | None]:
        """The features of a few clips. Nothing goes in the cache, so a removed speaker leaves no trace."""
        return [self.features([samples])[0] for samples in decoded(as_clips(audio))]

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
        return {"speech": views, EMBEDDING: self.encoder and self.encoder.settings, "channel": self.channel}

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each clip's views packed in one array, which is what the cache holds."""
        return [
            np.frombuffer(safetensors.numpy.save(views or {}), np.uint8) for views in self.features(clips)
        ]


def decoded(clips: Sequence[Clip]) -> Iterator[np.ndarray]:
    """Yield each clip's samples. Faults are raised together, and at the start if they show by then."""
    faults = []
    for clip in clips:
        try:
            check_span(clip, duration(clip))
        except InputError as error:
            faults.append(str(error))
    refuse(faults)
    for clip in tracked(clips, "Listening") if len(clips) > 1 else clips:
        try:
            yield decode(clip)
        except InputError as error:
            faults.append(str(error))
    refuse(faults)
