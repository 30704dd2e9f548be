"""A frozen pretrained speech model as the audio front end."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.audio.level import levelled
from speakergraph.corpus.pooling import window_means
from speakergraph.errors import InputError
from speakergraph.features.hub import find_checkpoint
from speakergraph.features.wav2vec2 import FAMILY, Wav2Vec2Layers
from speakergraph.features.whisper import WhisperLayers

DEFAULT_AUDIO_MODEL = "openai/whisper-base"
DEFAULT_DEPTHS = (1 / 6, 3 / 6, 5 / 6)  # the layers to read, as shares of the model's depth
DEFAULT_WINDOW = 0.2
FRAME_RATE = 50
_SAMPLES_AT_ONCE = 30 * SAMPLE_RATE


class PretrainedEncoder:
    """The mean of a speech model's hidden states in each window.

    A clip's features do not depend on the other clips. One that is longer than the model takes (30 s) is
    encoded in equal parts. The weights are read on first use.

    Args:
        name: A Whisper or wav2vec2-family model, by hub name or folder.
        layers: The layers to read, side by side. 0 is the input to the first transformer layer.
        window: Seconds a step.
        level: The RMS that each clip is brought to first; Whisper is then also kept from hearing the faint
            detail that codecs change. With None, the model hears the clip as it is, and the features change
            with the microphone's gain.
        revision: The exact model to insist on, as recorded in :attr:`settings`; so is ``content``.
        device: By default a GPU if there is one.
    """

    def __init__(
        self,
        name: str = DEFAULT_AUDIO_MODEL,
        layers: Sequence[int] | None = None,
        window: float = DEFAULT_WINDOW,
        level: float | None = 0.1,
        revision: str | None = None,
        content: str | None = None,
        device: str | None = None,
    ) -> None:
        self._checkpoint = find_checkpoint(
            name, revision, "train with `audio_encoder` logmel, which needs no model", content, device
        )
        config = self._checkpoint.config
        self._is_whisper = config.get("model_type") == "whisper"
        if not self._is_whisper and config.get("model_type") not in FAMILY:
            raise InputError(
                f"{name} is a model of type {config.get('model_type')}. "
                f"An audio encoder is logmel, or a model of type whisper, {', '.join(FAMILY)}."
            )
        depth = config["encoder_layers" if self._is_whisper else "num_hidden_layers"]
        self.layers = (
            sorted({round(share * depth) for share in DEFAULT_DEPTHS}) if layers is None else list(layers)
        )
        if not self.layers or not all(0 <= layer <= depth for layer in self.layers):
            raise InputError(f"{name} has layers 0 to {depth}, but {self.layers} were asked for.")
        self.window, self.level = window, level

    @property
    def settings(self) -> dict[str, Any]:
        return {
            **self._checkpoint.settings,
            "layers": self.layers,
            "window": self.window,
            "level": self.level,
        }

    @cached_property
    def _model(self) -> WhisperLayers | Wav2Vec2Layers:
        if self._is_whisper:
            return WhisperLayers(self._checkpoint, self.layers, masked=self.level is not None)
        return Wav2Vec2Layers(self._checkpoint, self.layers)

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """``[steps, width]`` for each clip: the layers' means, side by side."""
        window = max(1, round(self.window * FRAME_RATE))
        return [np.hstack([window_means(layer, window) for layer in clip]) for clip in self.frames(clips)]

    def frames(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The unpooled states of each clip: ``[layers, frames, model width]``, at 50 frames a second."""
        if self.level is not None:
            clips = [levelled(clip, self.level) for clip in clips]
        parts = [_equal_parts(clip, self._model.longest) for clip in clips]
        with torch.inference_mode():
            batches = _batches([part for clip in parts for part in clip])
            states = (state.cpu().numpy() for batch in batches for state in self._model(batch))
            return [np.concatenate([next(states) for _ in clip], axis=1) for clip in parts]


def _equal_parts(samples: np.ndarray, longest: int) -> list[np.ndarray]:
    """Cut on frame boundaries, so that the parts' frames keep the whole clip's timing."""
    frame = SAMPLE_RATE // FRAME_RATE
    frames, count = len(samples) // frame, -(-len(samples) // longest)
    return np.split(samples, [frame * -(-frames * part // count) for part in range(1, count)])


def _batches(parts: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    batch: list[np.ndarray] = []
    for part in parts:
        if batch and sum(map(len, batch)) + len(part) > _SAMPLES_AT_ONCE:
            yield batch
            batch = []
        batch.append(part)
    if batch:
        yield batch
