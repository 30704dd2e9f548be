"""A diagonal Gaussian mixture: chunked EM, MAP adaptation and likelihood ratios (Reynolds et al. 2000)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from speakergraph.matmul import linear

# Cells of the frames-by-components table held at once: a CPU wants them in cache, a GPU wants few launches.
CPU_CHUNK_CELLS = 1 << 20
GPU_CHUNK_CELLS = 1 << 27
VARIANCE_FLOOR = 1e-3
TOP_GAUSSIANS = 5
# Posteriors under 2^-80 add nothing, and as denormals they would slow the products.
LOWEST_LOG2_POSTERIOR = -80.0
LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class Mixture:
    """A mixture of ``K`` diagonal Gaussians over ``D`` dimensions.

    Parameters are float64. Frames are standardised before any float32 product, so a large offset costs no
    precision.

    Args:
        weights: ``[K]``.
        means: ``[K, D]``.
        variances: ``[K, D]``.
    """

    weights: Tensor
    means: Tensor
    variances: Tensor

    @cached_property
    def centre(self) -> Tensor:
        return self.weights @ self.means

    @cached_property
    def scale(self) -> Tensor:
        return (self.weights @ (self.variances + (self.means - self.centre) ** 2)).sqrt()

    @cached_property
    def _coefficients(self) -> Tensor:
        """``[K, 2D + 1]``: the log of each weighted density is linear in ``[1, x, x²]``."""
        means = (self.means - self.centre) / self.scale
        precisions = self.scale**2 / self.variances
        constant = (2 * math.pi * self.variances).log() + means**2 * precisions
        bias = self.weights.log() - 0.5 * constant.sum(1)
        return torch.cat([bias[:, None], means * precisions, -0.5 * precisions], 1).float()

    def _chunks(self, frames: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield ``[1, x, x²]`` of standardised frames, and their weighted log densities ``[chunk, K]``."""
        device = self.means.device
        cells = CPU_CHUNK_CELLS if device.type == "cpu" else GPU_CHUNK_CELLS
        size = max(1, cells // max(self._coefficients.shape))
        for start in range(0, len(frames), size):
            chunk = torch.tensor(np.ascontiguousarray(frames[start : start + size]), device=device)
            x = chunk.double().sub_(self.centre).div_(self.scale).float()
            powers = torch.cat([x.new_ones(len(x), 1), x, x * x], 1)
            yield powers, linear(powers, self._coefficients)

    def log_likelihood(self, frames: np.ndarray) -> Tensor:
        """Return ``log p(x)``, ``[T]``, of frames ``[T, D]``."""
        return torch.cat([densities.logsumexp(1) for _, densities in self._chunks(frames)])

    def _moments(self, frames: np.ndarray, order: int) -> tuple[Tensor, Tensor]:
        """Return the posterior-weighted sums of ``[1, x, ..., x^order]``, and the total log-likelihood."""
        components, width = self.means.shape
        sums = self.means.new_zeros(1 + order * width, components)
        total = self.means.new_zeros(())
        for powers, densities in self._chunks(frames):
            peak = densities.amax(1, keepdim=True)
            # exp2 is vectorised by PyTorch itself, and is much quicker than exp where MKL is slow.
            torch.add(-LOG2_E * peak, densities, alpha=LOG2_E, out=densities)
            densities.clamp_(min=LOWEST_LOG2_POSTERIOR).exp2_()
            mass = densities.sum(1, keepdim=True)
            # Dividing the narrow operand saves a pass over the wide one.
            sums += linear((powers[:, : len(sums)] / mass).T, densities.T)
            total += (peak + mass.log()).sum(dtype=torch.float64)
            # Freed before the next is made, which then reuses its pages.
            del densities
        return sums.T, total

    def em_step(self, frames: np.ndarray, floor: Tensor) -> tuple["Mixture", float]:
        """Return the mixture after one EM pass, and the mean log-likelihood before it."""
        sums, total = self._moments(frames, order=2)
        width = self.means.shape[1]
        counts = sums[:, :1]
        first, second = (sums[:, 1:] / counts).split(width, 1)
        variances = torch.maximum((second - first**2) * self.scale**2, floor)
        alive = counts > 1e-6
        updated = Mixture(
            (counts / counts.sum())[:, 0],
            torch.where(alive, self.centre + first * self.scale, self.means),
            torch.where(alive, variances, self.variances),
        )
        return updated, float(total) / len(frames)

    def statistics(self, frames: np.ndarray) -> Tensor:
        """Return ``[K, 1 + D]``: each component's count, then its sum of ``(x - mean) / deviation``.

        The statistics of several clips add up to those of their frames together.
        """
        sums, _ = self._moments(frames, order=1)
        counts = sums[:, :1]
        centred = sums[:, 1:] * self.scale + counts * (self.centre - self.means)
        return torch.cat([counts, centred * self.variances.rsqrt()], 1).float()

    def supervectors(self, statistics: Tensor, relevance: float) -> Tensor:
        """Return ``sqrt(w) (m - mean) / deviation``, ``[..., K * D]``, whose dot product is the KL kernel."""
        return (map_shifts(statistics, relevance) * self.weights.sqrt().float()[:, None]).flatten(-2)


class AdaptedModels:
    """``M`` mean-adapted copies of a mixture, from :func:`map_shifts`' ``[M, K, D]``."""

    def __init__(self, ubm: Mixture, shifts: Tensor) -> None:
        self.ubm = ubm
        deviations = ubm.variances.sqrt()
        # A model's log density exceeds the UBM's by an amount that is linear in [1, x].
        offsets = ((ubm.centre - ubm.means) / deviations).float()
        bias = (shifts * (offsets - 0.5 * shifts)).sum(2, keepdim=True)
        slopes = shifts * (ubm.scale / deviations).float()
        self.gains = torch.cat([bias, slopes], 2).permute(1, 2, 0).contiguous()  # [K, 1 + D, M]

    def likelihood_ratios(self, frames: np.ndarray, top: int | None = None) -> Tensor:
        """Return the mean over frames of ``log p(x | model) - log p(x | UBM)`` for each model, ``[M]``.

        Args:
            frames: ``[T, D]``.
            top: Use only each frame's best components under the UBM, in both sums. ``None`` uses all.
        """
        components, terms, models = self.gains.shape
        total = self.gains.new_zeros(models)
        for powers, densities in self.ubm._chunks(frames):
            x = powers[:, :terms]
            if top is None:
                posteriors = densities.log_softmax(1)
                for model in range(models):
                    total[model] += (posteriors + linear(x, self.gains[..., model])).logsumexp(1).sum()
                continue
            best, chosen = densities.topk(min(top, components), sorted=False)
            rows = chosen[..., None] * terms + torch.arange(terms, device=x.device)
            # A weighted embedding bag takes the dot products without gathering [T, C, D, M] values.
            gains = torch.nn.functional.embedding_bag(
                rows.flatten(0, 1),
                self.gains.flatten(0, 1),
                per_sample_weights=x[:, None].expand(rows.shape).flatten(0, 1),
                mode="sum",
            )
            total += (gains.unflatten(0, best.shape) + best.log_softmax(1)[..., None]).logsumexp(1).sum(0)
        return total / len(frames)


def map_shifts(statistics: Tensor, relevance: float) -> Tensor:
    """Return how far MAP moves each mean, in deviations: ``[..., K, 1 + D]`` to ``[..., K, D]``."""
    return statistics[..., 1:] / (statistics[..., :1] + relevance)


def fit_mixture(
    frames: np.ndarray,
    components: int,
    *,
    max_iter: int = 20,
    tol: float = 1e-3,
    seed: int | None = 0,
    device: str = "cpu",
) -> tuple[Mixture, list[float], bool]:
    """Fit a mixture by EM in memory that does not grow with the frames, which may be memory-mapped.

    The start is grown from one Gaussian by splitting the heaviest, on a sample of the frames.

    Returns:
        The mixture, the mean log-likelihood before each full pass, and whether it settled within ``tol``.
    """
    rng = np.random.default_rng(seed)
    picked = np.sort(rng.choice(len(frames), min(len(frames), max(20_000, 100 * components)), replace=False))
    sample = np.asarray(frames[picked])
    mean, variance = (
        torch.tensor(moment(sample, 0, dtype=np.float64), device=device)[None] for moment in (np.mean, np.var)
    )
    # A column that is constant, up to rounding, would make every density infinite.
    variance = torch.where(variance > 1e-22 * mean**2, variance, 1.0)
    floor = VARIANCE_FLOOR * variance
    mixture = Mixture(mean.new_ones(1), mean, variance)
    while len(mixture.weights) < components:
        mixture = _split(mixture, components, rng)
        for _ in range(4):
            mixture, _ = mixture.em_step(sample, floor)
    history: list[float] = []
    for _ in range(max_iter):
        mixture, likelihood = mixture.em_step(frames, floor)
        history.append(likelihood)
        if len(history) > 1 and abs(history[-1] - history[-2]) < tol:
            return mixture, history, True
    return mixture, history, False


def _split(mixture: Mixture, components: int, rng: np.random.Generator) -> Mixture:
    """Split the heaviest Gaussians in two, up to ``components`` in all."""
    heavy = mixture.weights.argsort(descending=True, stable=True)[: components - len(mixture.weights)]
    signs = torch.tensor(rng.choice([-1.0, 1.0], (len(heavy), mixture.means.shape[1]))).to(mixture.means)
    step = 0.3 * signs * mixture.variances[heavy].sqrt()
    weights = mixture.weights.index_copy(0, heavy, mixture.weights[heavy] / 2)
    return Mixture(
        torch.cat([weights, weights[heavy]]),
        torch.cat([mixture.means.index_add(0, heavy, step), mixture.means[heavy] - step]),
        torch.cat([mixture.variances, mixture.variances[heavy]]),
    )
