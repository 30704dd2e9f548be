"""CAM++ on a corpus's clips and on short windows, against the same network run clip by clip in plain torch."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional


@torch.inference_mode()
def plain_network(weights: Mapping[str, Tensor], frames: Tensor) -> Tensor:
    """One clip's embedding, layer by layer as the paper has it. The tests check against this too."""

    def norm(x: Tensor, name: str) -> Tensor:
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights.get(f"{name}.{part}") for part in parts))

    def active(x: Tensor, name: str) -> Tensor:
        return norm(x, f"xvector.{name}.batchnorm").relu_()

    def plane(x: Tensor, name: str, norm_name: str, stride: int = 1) -> Tensor:
        weight = weights[f"head.{name}.weight"]
        return norm(functional.conv2d(x, weight, None, (stride, 1), weight.shape[2] // 2), f"head.{norm_name}")

    def delay(x: Tensor, name: str, stride: int = 1, dilation: int = 1) -> Tensor:
        weight, bias = weights[f"xvector.{name}.weight"], weights.get(f"xvector.{name}.bias")
        return functional.conv1d(x, weight, bias, stride, weight.shape[2] // 2 * dilation, dilation)

    x = plane(frames.T[None, None], "conv1", "bn1").relu_()
    for name, stride in (("layer1.0", 2), ("layer1.1", 1), ("layer2.0", 2), ("layer2.1", 1)):
        inner = plane(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
        shortcut = plane(x, f"{name}.shortcut.0", f"{name}.shortcut.1", stride) if stride > 1 else x
        x = (plane(inner, f"{name}.conv2", f"{name}.bn2") + shortcut).relu_()
    x = plane(x, "conv2", "bn2", 2).relu_().flatten(1, 2)
    x = active(delay(x, "tdnn.linear", stride=2), "tdnn.nonlinear")
    for block, (layers, dilation) in enumerate(((12, 1), (24, 2), (16, 2)), 1):
        for name in (f"block{block}.tdnnd{layer + 1}" for layer in range(layers)):
            hidden = active(delay(active(x, f"{name}.nonlinear1"), f"{name}.linear1"), f"{name}.nonlinear2")
            segments = functional.avg_pool1d(hidden, 100, ceil_mode=True)
            spread = segments[..., None].expand(-1, -1, -1, 100).flatten(2)[..., : x.shape[2]]
            squeezed = delay(hidden.mean(2, keepdim=True) + spread, f"{name}.cam_layer.linear1").relu_()
            mask = delay(squeezed, f"{name}.cam_layer.linear2").sigmoid()
            x = torch.cat([x, delay(hidden, f"{name}.cam_layer.linear_local", dilation=dilation) * mask], 1)
        x = delay(active(x, f"transit{block}.nonlinear"), f"transit{block}.linear")
    x = active(x, "out_nonlinear")
    pooled = torch.cat([x.mean(2), x.std(2)], 1)[..., None]
    return norm(delay(pooled, "dense.linear"), "xvector.dense.nonlinear.batchnorm")[0, :, 0]
