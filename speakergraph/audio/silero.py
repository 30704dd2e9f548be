"""Silero VAD (Silero Team 2024), with its makers' weights, on many frames and clips at once.

The makers' package takes one frame a call, and importing it sets torch to one thread, so only its weights are
read. All but the LSTM see one frame alone, which makes each convolution one product over all frames.
"""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.matmul import linear

FRAME = 512  # 32 ms
_CONTEXT, _WINDOW, _HOP = 64, 256, 128
_STRIDES = (1, 2, 2, 1)
_FRAMES_AT_ONCE = 1024


class _Network:
    def __init__(self) -> None:
        path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
        weights = safetensors.torch.load_file(str(path))
        self.basis = weights["stft_conv.weight"][:, 0]
        self.layers, steps = [], 4
        for number, stride in enumerate(_STRIDES, 1):
            kernel, bias = weights[f"conv{number}.weight"], weights[f"conv{number}.bias"]
            impulses = torch.eye(steps * kernel.shape[1]).unflatten(1, (steps, -1)).mT
            response = functional.conv1d(impulses, kernel, stride=stride, padding=1).mT
            steps = response.shape[1]
            self.layers.append((response.flatten(1).T.contiguous(), bias.repeat(steps)))
        self.lstm = torch.nn.LSTM(128, 128, device="meta")
        own = {f"{name[10:]}_l0": value for name, value in weights.items() if name.startswith("lstm_cell.")}
        self.lstm.load_state_dict(own, assign=True)
        self.output = weights["final_conv.weight"][:, :, 0], weights["final_conv.bias"]

    def encode(self, frames: Tensor) -> Tensor:
        """``[n, 576]`` samples to ``[n, 128]``."""
        windows = functional.pad(frames, (0, _CONTEXT), "reflect").unfold(1, _WINDOW, _HOP)
        x = torch.hypot(*linear(windows.reshape(-1, _WINDOW), self.basis).chunk(2, 1)).view(len(frames), -1)
        for weight, bias in self.layers:
            x = linear(x, weight, bias).relu_()
        return x

    def decide(self, encoded: Tensor) -> np.ndarray:
        """``[frames, clips, 128]`` to probabilities ``[clips, frames]``."""
        return functional.linear(self.lstm(encoded)[0].relu(), *self.output)[..., 0].sigmoid().T.numpy()


_network = cache(_Network)


def _frames(samples: np.ndarray) -> Tensor:
    padded = np.pad(np.asarray(samples, np.float32), (_CONTEXT, -len(samples) % FRAME))
    return torch.from_numpy(padded).unfold(0, _CONTEXT + FRAME, FRAME)


@torch.inference_mode()
def speech_probabilities(clips: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each 16 kHz clip, which must not be empty, the probability of speech in each frame."""
    if len(clips) > 1 and max(map(len, clips)) > _FRAMES_AT_ONCE * FRAME:  # or all would be padded to it
        return [speech_probabilities([clip])[0] for clip in clips]
    frames = [_frames(clip) for clip in clips]
    lengths = [len(clip) for clip in frames]
    encoded = torch.cat([_network().encode(part) for part in torch.cat(frames).split(_FRAMES_AT_ONCE)])
    probabilities = _network().decide(torch.nn.utils.rnn.pad_sequence(list(encoded.split(lengths))))
    return [row[:length] for row, length in zip(probabilities, lengths, strict=True)]
