"""Whisper's encoder (Radford et al. 2022), run on a clip's real length and only as deep as is needed.

The frames of all clips go through each linear layer as one matrix, and only attention is done clip by clip,
so nothing is padded and no clip affects another. It is written out here because the encoder in transformers
insists on 30 s of input, and takes longer to import than a clip takes to encode.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.errors import InputError
from speakergraph.features.hub import Checkpoint
from speakergraph.features.spectra import HOP, mel_filters, mel_power
from speakergraph.matmul import linear

MASKED_TOP_BANDS = 3
MASKING_FLOOR = 1e-6


def whisper_log_mel(samples: np.ndarray, n_mels: int, masked: bool = False) -> np.ndarray:
    """Whisper's input, ``[len(samples) // 160, n_mels]``, without its padding to 30 s.

    ``masked`` hides what lossy codecs change most: the top bands, and all that is 60 dB under the peak.
    """
    power = mel_power(samples, mel_filters(n_mels))[: max(1, len(samples) // HOP)]
    if masked:
        power[:, -MASKED_TOP_BANDS:] = 0
        power += MASKING_FLOOR * power.max()
    decades = np.log10(np.maximum(power, 1e-10))
    return (np.maximum(decades, decades.max() - 8) + 4) / 4


class WhisperLayers:
    """Maps clips to the states of some ``layers``, numbered as transformers' ``hidden_states`` are."""

    def __init__(self, checkpoint: Checkpoint, layers: Sequence[int], masked: bool) -> None:
        config, self.masked = checkpoint.config, masked
        self.layers, self.depth = list(layers), config["encoder_layers"]
        self.heads, self.n_mels = config["encoder_attention_heads"], config["num_mel_bins"]
        self.longest = 2 * HOP * config["max_source_positions"]
        used = "|".join(map(str, range(max(layers))))
        self.weights = weights = checkpoint.tensors(
            rf"(?:model\.)?encoder\.((?:conv\d|embed_positions|layer_norm|layers\.(?:{used}))\..+)"
        )
        if len(weights) != 7 + 15 * max(layers) or config.get("activation_function", "gelu") != "gelu":
            raise InputError(f"{checkpoint.name} is not a standard Whisper encoder. Name another model.")
        for conv in ("conv1", "conv2"):  # to act on three frames laid side by side
            weights[f"{conv}.weight"] = weights[f"{conv}.weight"].transpose(1, 2).flatten(1)
        for number in range(max(layers)):
            name = f"layers.{number}.self_attn"
            weights[f"{name}.k_proj.bias"] = torch.zeros_like(weights[f"{name}.q_proj.bias"])
            for part in ("weight", "bias"):
                weights[f"{name}.{part}"] = torch.cat([weights.pop(f"{name}.{x}_proj.{part}") for x in "qkv"])

    def __call__(self, clips: Sequence[np.ndarray]) -> list[Tensor]:
        """One ``[layers, frames, width]`` tensor for each clip, at 50 frames a second."""
        positions = self.weights["embed_positions.weight"]
        mels = [
            torch.from_numpy(whisper_log_mel(clip, self.n_mels, self.masked)).to(positions.device)
            for clip in clips
        ]
        frames = self._convolve("conv2", self._convolve("conv1", mels, stride=1), stride=2)
        lengths = [len(clip) for clip in frames]
        x = torch.cat([clip + positions[: len(clip)] for clip in frames])
        states = {0: x}
        for number in range(1, max(self.layers) + 1):
            x = self._block(f"layers.{number - 1}", x, lengths)
            if number in self.layers:
                states[number] = self._norm("layer_norm", x) if number == self.depth else x
        return list(torch.stack([states[number] for number in self.layers]).split(lengths, dim=1))

    def _convolve(self, name: str, clips: Sequence[Tensor], stride: int) -> Sequence[Tensor]:
        width = clips[0].shape[1]
        triples = [
            functional.pad(clip.flatten(), (width, width)).unfold(0, 3 * width, stride * width)
            for clip in clips
        ]
        return functional.gelu(self._linear(name, torch.cat(triples))).split([len(clip) for clip in triples])

    def _block(self, name: str, x: Tensor, lengths: list[int]) -> Tensor:
        projected = self._linear(f"{name}.self_attn", self._norm(f"{name}.self_attn_layer_norm", x))
        heard = []
        for clip in projected.split(lengths):
            query, key, value = clip.view(1, len(clip), 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            heard.append(functional.scaled_dot_product_attention(query, key, value)[0].transpose(0, 1))
        x = self._linear(f"{name}.self_attn.out_proj", torch.cat(heard).flatten(1)).add_(x)
        hidden = self._linear(f"{name}.fc1", self._norm(f"{name}.final_layer_norm", x))
        return self._linear(f"{name}.fc2", torch.ops.aten.gelu_(hidden)).add_(x)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(
            x, x.shape[1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        )
