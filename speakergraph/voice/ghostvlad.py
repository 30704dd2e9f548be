"""The SaGMN paper's speaker network: a thin ResNet-34 pooled by GhostVLAD (Xie et al. 2019)."""

import copy
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from speakergraph.features.spectra import HOP, N_FFT, mel_filters

BANDS = 64
# Blocks, channels as a multiple of the width, and the first block's stride over (frequency, time).
STAGES = ((3, 1, (1, 1)), (4, 2, (2, 2)), (6, 4, (2, 2)), (3, 8, (2, 1)))


@cache
def _analysis(device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.hann_window(N_FFT, device=device), torch.tensor(
        mel_filters(BANDS, 20.0, 7600.0), device=device
    )


def network_input(waves: Tensor) -> Tensor:
    """Map ``[N, samples]`` to log-mel frames ``[N, T, 64]`` of zero mean, in a batch on any device."""
    window, filters = _analysis(waves.device)
    spectra = torch.fft.rfft(waves.unfold(1, N_FFT, HOP) * window)
    power = (spectra.real.square() + spectra.imag.square()) @ filters
    logs = (power + 1e-6 * power.mean((1, 2), keepdim=True) + 1e-20).log()
    return (logs - logs.mean((1, 2), keepdim=True)) / 3


class _ConvNorm(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, size: int, stride: int | tuple[int, int]) -> None:
        super().__init__(
            nn.Conv2d(in_channels, out_channels, size, stride, size // 2, bias=False),
            nn.BatchNorm2d(out_channels),
        )


class _Block(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int | tuple[int, int]) -> None:
        super().__init__()
        self.first = _ConvNorm(in_channels, out_channels, 3, stride)
        self.second = _ConvNorm(out_channels, out_channels, 3, 1)
        same = in_channels == out_channels
        self.shortcut = nn.Identity() if same else _ConvNorm(in_channels, out_channels, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class GhostVLAD(nn.Module):
    """Pool frames into their residuals from learnt centres. Ghost clusters take frames and are dropped.

    Shapes:
        ``[N, T, channels]`` to ``[N, clusters * channels]``.
    """

    def __init__(self, channels: int, clusters: int = 8, ghosts: int = 2) -> None:
        super().__init__()
        self.assignment = nn.Linear(channels, clusters + ghosts)
        self.centres = nn.Parameter(nn.init.orthogonal_(torch.empty(clusters, channels)))

    def forward(self, x: Tensor) -> Tensor:
        shares = self.assignment(x).softmax(2)[..., : len(self.centres)]
        residuals = shares.mT @ x - shares.sum(1)[..., None] * self.centres
        return functional.normalize(residuals, dim=2).flatten(1)


class SpeakerNetwork(nn.Module):
    """Map log-mel frames ``[N, T, 64]`` to embeddings ``[N, out_channels]``.

    Args:
        width: Channels of the first stage. ResNet-34 has 64.
        out_channels: Size of the embedding.
    """

    def __init__(self, width: int = 16, out_channels: int = 128) -> None:
        super().__init__()
        self.width, self.out_channels = width, out_channels
        layers: list[nn.Module] = [_ConvNorm(1, width, 5, 2), nn.ReLU(inplace=True)]
        channels = width
        for blocks, multiple, stride in STAGES:
            for block in range(blocks):
                layers.append(_Block(channels, width * multiple, 1 if block else stride))
                channels = width * multiple
        layers += [nn.Conv2d(channels, channels, (BANDS // 16, 1)), nn.ReLU(inplace=True)]
        self.trunk = nn.Sequential(*layers)
        self.pool = GhostVLAD(channels)
        self.head = nn.Sequential(nn.Linear(8 * channels, out_channels), nn.BatchNorm1d(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        image = x.mT[:, None].contiguous(memory_format=torch.channels_last)
        return self.head(self.pool(self.trunk(image)[:, :, 0].mT))

    def folded(self) -> "SpeakerNetwork":
        """Return a copy for inference, with each batch norm folded into its convolution."""
        network = copy.deepcopy(self).eval().requires_grad_(False)
        for module in list(network.modules()):
            if isinstance(module, _ConvNorm):
                convolution, norm = module
                module[0], module[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()  # type: ignore[type-var,arg-type]
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def additive_margin_loss(
    embeddings: Tensor, classes: Tensor, target: Tensor, scale: float = 30.0, margin: float = 0.4
) -> Tensor:
    """SaGMN's Eq. 1, for embeddings ``[N, d]``, class vectors ``[C, d]`` and targets ``[N]``."""
    cosines = functional.normalize(embeddings) @ functional.normalize(classes).T
    margins = torch.zeros_like(cosines).scatter_(1, target[:, None], margin)
    return functional.cross_entropy(scale * (cosines - margins), target)
