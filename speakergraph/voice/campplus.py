"""CAM++ (Wang, Zheng, Chen, Cheng and Chen 2023) for inference, on clips that are laid end to end.

A batch is one long row of frames with a few zeros between clips. The zeros are restored after each layer, so
they stand in for each clip's own padding, and no clip's result depends on the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.matmul import linear

WIDTH = 192
# The layers and the dilation of each densely connected block.
BLOCKS = ((12, 1), (24, 2), (16, 2))
# A step is two frames. The gap covers the widest dilation.
GAP_STEPS, SEGMENT_STEPS = 2, 100
# oneDNN compiles its kernels for each new shape, so batches come in few lengths.
LENGTH_UNIT_STEPS = 32
NORM_EPSILON = 1e-5
Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class _Layout:
    """Where the clips lie in a batch.

    Attributes:
        steps: The batch's length. It begins and ends with a gap.
        spans: Each clip's steps.
        frame_gaps: The frames of no clip.
        step_gaps: The steps of no clip.
        context: ``[segments, steps]``, which adds a segment's mean to its clip's mean.
        segment: ``[steps]``, the segment of each step.
    """

    steps: int
    spans: list[slice]
    frame_gaps: Tensor
    step_gaps: Tensor
    context: Tensor
    segment: Tensor

    @classmethod
    def of(cls, frame_counts: Sequence[int], device: torch.device) -> "_Layout":
        spans, steps = [], GAP_STEPS
        for count in frame_counts:
            spans.append(slice(steps, steps + (count + 1) // 2))
            steps = spans[-1].stop + GAP_STEPS
        steps += -steps % LENGTH_UNIT_STEPS
        is_gap, segment = torch.ones(2 * steps, dtype=torch.bool), torch.zeros(steps, dtype=torch.long)
        context: list[Tensor] = []
        for span, count in zip(spans, frame_counts, strict=True):
            is_gap[2 * span.start : 2 * span.start + count] = False
            for first in range(span.start, span.stop, SEGMENT_STEPS):
                last = min(first + SEGMENT_STEPS, span.stop)
                segment[first:last] = len(context)
                context.append(torch.zeros(steps))
                context[-1][span] = 1 / (span.stop - span.start)
                context[-1][first:last] += 1 / (last - first)
        tensors = is_gap.nonzero()[:, 0], is_gap[::2].nonzero()[:, 0], torch.stack(context), segment
        return cls(steps, spans, *(tensor.to(device) for tensor in tensors))


def _norm(weights: Weights, name: str) -> tuple[Tensor, Tensor]:
    """A batch norm as a scale and a shift."""
    scale = weights.get(f"{name}.weight", 1.0) * (weights[f"{name}.running_var"] + NORM_EPSILON).rsqrt()
    return scale, weights.get(f"{name}.bias", 0.0) - scale * weights[f"{name}.running_mean"]


class _Convolution:
    """A convolution and its batch norm, on ``[1, channels, frames, bands]``."""

    def __init__(self, weights: Weights, name: str, norm: str, band_stride: int = 1) -> None:
        scale, self.bias = _norm(weights, norm)
        weight = (weights[f"{name}.weight"] * scale[:, None, None, None]).mT
        self.weight, self.stride = weight.clone(memory_format=torch.channels_last), (1, band_stride)

    def __call__(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.weight, self.bias, self.stride, self.weight.shape[2] // 2)


class _Head:
    """The two-dimensional residual network that reads the filterbank."""

    def __init__(self, weights: Weights) -> None:
        self.first = _Convolution(weights, "head.conv1", "head.bn1")
        self.blocks = [
            (
                _Convolution(weights, f"{name}.conv1", f"{name}.bn1", stride),
                _Convolution(weights, f"{name}.conv2", f"{name}.bn2"),
                _Convolution(weights, f"{name}.shortcut.0", f"{name}.shortcut.1", 2) if stride > 1 else None,
            )
            for layer in (1, 2)
            for name, stride in ((f"head.layer{layer}.0", 2), (f"head.layer{layer}.1", 1))
        ]
        self.last = _Convolution(weights, "head.conv2", "head.bn2", 2)

    def __call__(self, frames: Tensor, gaps: Tensor) -> Tensor:
        """Map ``[frames, 80]`` to ``[frames, 10 bands * 32 channels]``."""

        def activated(x: Tensor) -> Tensor:
            x.relu_().permute(0, 2, 3, 1).index_fill_(1, gaps, 0)
            return x

        x = activated(self.first(frames[None, :, :, None].permute(0, 3, 1, 2)))
        for first, second, shortcut in self.blocks:
            x = activated(second(activated(first(x))).add_(shortcut(x) if shortcut else x))
        return activated(self.last(x))[0].permute(1, 2, 0).flatten(1)


class _Projection:
    """Batch norm, ReLU, a linear map, and perhaps another batch norm.

    ``relu(a x + b)`` is ``a clamp(x) + b``, so all but one clamp folds into the map.
    """

    def __init__(self, weights: Weights, norm: str, name: str, next_norm: str | None = None) -> None:
        scale, shift = _norm(weights, f"{norm}.batchnorm")
        weight, knee = weights[f"{name}.weight"][:, :, 0], -shift / scale
        # A channel that training switched off has a scale near zero, and gives a constant.
        is_live = scale.abs() > 1e-12
        self.low = knee.where(is_live & (scale > 0), -torch.inf)
        self.high = knee.where(is_live & (scale < 0), torch.inf)
        self.weight, self.bias = weight * (scale * is_live), weight @ shift.where(is_live, shift.relu())
        if next_norm:
            scale, shift = _norm(weights, f"{next_norm}.batchnorm")
            self.weight, self.bias = self.weight * scale[:, None], self.bias * scale + shift

    def __call__(self, x: Tensor) -> Tensor:
        return linear(x[:, : len(self.low)].clamp(self.low, self.high), self.weight, self.bias)


class _DenseLayer:
    """A time-delay layer under a context-aware mask. It appends its output to the channels so far."""

    def __init__(self, weights: Weights, name: str, dilation: int) -> None:
        self.bottleneck = _Projection(weights, f"{name}.nonlinear1", f"{name}.linear1", f"{name}.nonlinear2")
        self.taps = weights[f"{name}.cam_layer.linear_local.weight"].permute(2, 0, 1).flatten(0, 1)
        self.squeeze, self.excite = (
            (weights[f"{part}.weight"][:, :, 0], weights[f"{part}.bias"])
            for part in (f"{name}.cam_layer.linear1", f"{name}.cam_layer.linear2")
        )
        self.dilation = dilation
        self.channels = slice(len(self.bottleneck.low), len(self.bottleneck.low) + len(self.taps) // 3)

    def __call__(self, x: Tensor, layout: _Layout) -> None:
        hidden = self.bottleneck(x).relu_().index_fill_(0, layout.step_gaps, 0)
        squeezed = functional.linear(layout.context @ hidden, *self.squeeze).relu_()
        mask = functional.linear(squeezed, *self.excite).sigmoid_()
        earlier, local, later = linear(hidden, self.taps).chunk(3, 1)
        local[self.dilation :].add_(earlier[: -self.dilation])
        local[: -self.dilation].add_(later[self.dilation :])
        torch.mul(local, mask.index_select(0, layout.segment), out=x[:, self.channels])


class CAMPlusPlus:
    """The network, from the publisher's state dict. It runs on the device that holds those tensors."""

    def __init__(self, weights: Weights) -> None:
        self.head = _Head(weights)
        scale, shift = _norm(weights, "xvector.tdnn.nonlinear.batchnorm")
        # The publisher's columns run over channels, bands and frames; the head's over the reverse.
        taps = weights["xvector.tdnn.linear.weight"].unflatten(1, (32, -1)).permute(0, 3, 2, 1).flatten(1)
        self.subsampling = taps * scale[:, None], shift
        self.blocks = [
            (
                [_DenseLayer(weights, f"xvector.block{block}.tdnnd{n + 1}", dilation) for n in range(layers)],
                _Projection(
                    weights,
                    f"xvector.transit{block}.nonlinear",
                    f"xvector.transit{block}.linear",
                    "xvector.out_nonlinear" if block == len(BLOCKS) else None,
                ),
            )
            for block, (layers, dilation) in enumerate(BLOCKS, 1)
        ]
        scale, shift = _norm(weights, "xvector.dense.nonlinear.batchnorm")
        self.output = weights["xvector.dense.linear.weight"][:, :, 0] * scale[:, None], shift

    @torch.no_grad()
    def __call__(self, clips: Sequence[Tensor]) -> Tensor:
        """Map filterbanks ``[frames, 80]``, of three frames or more, to embeddings ``[N, WIDTH]``."""
        layout = _Layout.of([len(clip) for clip in clips], self.output[0].device)
        frames = clips[0].new_zeros(2 * layout.steps, clips[0].shape[1])
        for clip, span in zip(clips, layout.spans, strict=True):
            frames[2 * span.start : 2 * span.start + len(clip)] = clip
        x = functional.pad(self.head(frames.to(layout.context.device), layout.frame_gaps), (0, 0, 2, 2))
        x = linear(x.unfold(0, 5, 2).mT.flatten(1), *self.subsampling).relu_()
        for layers, transition in self.blocks:
            x = functional.pad(x, (0, layers[-1].channels.stop - x.shape[1]))
            for layer in layers:
                layer(x, layout)
            x = transition(x)
        x.relu_()
        return functional.linear(torch.stack([_statistics(x[span]) for span in layout.spans]), *self.output)


def _statistics(x: Tensor) -> Tensor:
    """Each column's mean, then its deviation. ``torch.std`` is several times slower down columns."""
    mean = x.mean(0)
    return torch.cat([mean, ((x - mean).square_().sum(0) / (len(x) - 1)).sqrt_()])
