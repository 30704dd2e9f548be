"""CAM++ on a corpus's clips and short windows, against the same network run clip by clip in plain torch."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.timing import Row, against_peer, race
from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.audio.decoding import decode
from speakergraph.corpus.manifest import read_manifest
from speakergraph.downloads import UnavailableError
from speakergraph.voice.campplus_encoder import CAMPlusPlusEncoder
from speakergraph.voice.filterbank import filterbank


def run(quick: bool, corpus: Path | None) -> list[Row]:
    count, rng = 2 if quick else 100, np.random.default_rng(0)

    def noise(seconds: np.ndarray) -> list[np.ndarray]:
        return [rng.normal(0, 0.1, int(SAMPLE_RATE * length)).astype(np.float32) for length in seconds]

    windows = noise(np.full(count, 1.5))
    seconds = race({"ours": lambda: [filterbank(window) for window in windows]})
    rows: list[Row] = [{"case": f"the filterbank of {count} windows", "ours_s": seconds["ours"]}]
    try:
        encoder = CAMPlusPlusEncoder(device="cpu")
    except UnavailableError as error:
        print(f"  The network is left out. {error}")
        return rows
    weights = torch.load(encoder.path, weights_only=True)

    def row(case: str, clips: list[np.ndarray]) -> Row:
        contenders = {
            "ours": lambda: encoder(clips),
            "peer": lambda: [plain_network(weights, filterbank(clip)) for clip in clips],
        }
        seconds = race(contenders, rounds=1 if quick else 3)
        timed = against_peer(f"{len(clips)} {case}", "plain torch", seconds["ours"], seconds["peer"])
        return {**timed, "times_real_time": sum(map(len, clips)) / SAMPLE_RATE / seconds["ours"]}

    rows.append(row("generated windows of 1.5 s", windows))
    if corpus is None:
        return [*rows, row("generated clips of 1 to 4 s", noise(rng.uniform(1, 4, count)))]
    clips = read_manifest(corpus).clips
    return [*rows, row("clips of the corpus", [decode(clip) for clip in clips[:: -(-len(clips) // count)]])]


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
        return norm(
            functional.conv2d(x, weight, None, (stride, 1), weight.shape[2] // 2), f"head.{norm_name}"
        )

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
