"""Encoders of the wav2vec 2.0 family (Baevski et al. 2020), which read the waveform."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.features.hub import Checkpoint

FAMILY = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")


class Wav2Vec2Layers:
    """Maps clips to the states of some ``layers``, numbered as transformers' ``hidden_states`` are."""

    longest = 30 * SAMPLE_RATE

    def __init__(self, checkpoint: Checkpoint, layers: Sequence[int]) -> None:
        self.layers = list(layers)
        self.model = checkpoint.model()
        has_settings = any(checkpoint.folder.glob("*processor_config.json"))
        self.normalises = checkpoint.load("AutoFeatureExtractor").do_normalize if has_settings else True
        encoder, kept = self.model.encoder, max(1, *layers)
        if kept < len(encoder.layers):
            encoder.layers = encoder.layers[:kept]
            if getattr(
                self.model.config, "do_stable_layer_norm", False
            ):  # it belongs after the last layer only
                encoder.layer_norm = nn.Identity()

    def __call__(self, clips: Sequence[np.ndarray]) -> list[Tensor]:
        """One ``[layers, frames, width]`` tensor for each clip, at 50 frames a second."""
        # One clip at a time: the first convolution is normalised over time, so padding would change it.
        return [self._states(clip) for clip in clips]

    def _states(self, samples: np.ndarray) -> Tensor:
        if self.normalises:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        waveform = torch.tensor(samples, dtype=torch.float32, device=self.model.device)
        states = self.model(waveform[None], output_hidden_states=True).hidden_states
        return torch.cat([states[number] for number in self.layers])
