"""Whisper's decoder (Radford et al. 2022), one token at a time for a batch of windows."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.features.hub import Checkpoint
from speakergraph.matmul import linear


class WhisperDecoder:
    """It is written out for the reasons that the encoder is, and keeps each layer's keys and values."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.weights = checkpoint.tensors(r"(?:model\.)?decoder\.(.+)")
        self.heads = checkpoint.config["decoder_attention_heads"]
        self.layers = [f"layers.{number}" for number in range(checkpoint.config["decoder_layers"])]

    def start(self, heard: Tensor) -> Callable[[Tensor], Tensor]:
        """Given the encoder's states ``[N, frames, width]``, return a function that takes each window's next
        token ``[N]``, and gives its state ``[N, width]``."""
        audio = {name: self._keys_and_values(f"{name}.encoder_attn", heard) for name in self.layers}
        past = {name: audio[name][:, :, :, :0] for name in self.layers}

        def step(tokens: Tensor) -> Tensor:
            position = self.weights["embed_positions.weight"][past[self.layers[0]].shape[3]]
            x = (self.weights["embed_tokens.weight"][tokens] + position)[:, None]
            for name in self.layers:
                own = self._norm(f"{name}.self_attn_layer_norm", x)
                past[name] = torch.cat([past[name], self._keys_and_values(f"{name}.self_attn", own)], 3)
                x = x + self._attend(f"{name}.self_attn", own, past[name])
                query = self._norm(f"{name}.encoder_attn_layer_norm", x)
                x = x + self._attend(f"{name}.encoder_attn", query, audio[name])
                hidden = self._linear(f"{name}.fc1", self._norm(f"{name}.final_layer_norm", x))
                x = x + self._linear(f"{name}.fc2", functional.gelu(hidden))
            return self._norm("layer_norm", x)[:, 0]

        return step

    def logits(self, states: Tensor, tokens: Tensor | slice) -> Tensor:
        """The scores ``[N, tokens]`` of some tokens as the next."""
        return linear(states, self.weights["embed_tokens.weight"][tokens])

    def _keys_and_values(self, name: str, x: Tensor) -> Tensor:
        """``[2, N, heads, steps, width of a head]``."""
        return torch.stack([self._by_head(self._linear(f"{name}.{part}_proj", x)) for part in "kv"])

    def _attend(self, name: str, x: Tensor, keys_and_values: Tensor) -> Tensor:
        query = self._by_head(self._linear(f"{name}.q_proj", x))
        heard = functional.scaled_dot_product_attention(query, keys_and_values[0], keys_and_values[1])
        return self._linear(f"{name}.out_proj", heard.transpose(1, 2).flatten(2))

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(
            x, x.shape[2:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        )
