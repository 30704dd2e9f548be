"""Takes a speaker's bias off their states, as far as their neighbours vary."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from speakergraph.nn.adjacency import Adjacency

MOMENTUM = 0.1
AXES = 6
# In units of an axis's usual deviation. They keep the neighbours' covariance positive definite.
RIDGE, FARTHEST = 0.1, 30.0
# Trust is a half at this variety, and this steep in its logarithm. These are constants, because training data
# in which every speaker shows every emotion would teach the model to trust everyone.
HALF_TRUSTED, STEEPNESS = 0.6, 6.8
# The share of the neighbours' mean that is first taken off if they vary, and that is added if they agree.
FIRST_STRENGTH, AGREEMENT = 1.15, 0.3
# The strength must be able to change sign within a short run, at a learning rate that suits the weights.
STRENGTH_PACE = 8
# The encoder learns away part of its training speakers' bias, so a new speaker has more to take off.
NEW_SPEAKER_FACTOR = 1.5
# The mean of n neighbours counts for n / (n + 2).
PRIOR_NEIGHBOURS = 2


class Centring(torch.nn.Module):
    """Decides how much of a neighbourhood's mean state is the speaker's bias.

    Neighbours that vary as much, and in as many directions, as a speaker's utterances do in training show a
    range of emotions, so their mean is the speaker. Neighbours that vary less show one mood, and taking their
    mean off would call an angry caller neutral. As in batch normalisation, what is usual is kept as running
    means, which move in training mode while gradients are on.

    Args:
        summary_channels: Width of an utterance's summary.
        state_channels: Width of the states whose variety is judged.
    """

    mean: Tensor
    scatter: Tensor
    freedom: Tensor
    updates: Tensor
    whitening: Tensor
    shares: Tensor

    def __init__(self, summary_channels: int, state_channels: int) -> None:
        super().__init__()
        axes = min(AXES, state_channels)
        self.strength = torch.nn.Parameter(torch.empty(()))
        self.register_buffer("mean", torch.empty(summary_channels))
        # The states' covariance within a neighbourhood is the first over the second.
        self.register_buffer("scatter", torch.empty(state_channels, state_channels))
        self.register_buffer("freedom", torch.empty(()))
        self.register_buffer("updates", torch.empty(()))
        # Its principal axes over their deviations, and their shares of its variance.
        self.register_buffer("whitening", torch.empty(state_channels, axes))
        self.register_buffer("shares", torch.empty(axes))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.strength, FIRST_STRENGTH / STRENGTH_PACE)
        for buffer in self.buffers():
            buffer.zero_()
        self.shares.fill_(1 / len(self.shares))

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """Make the next graph alone set what is usual."""
        was_training = self.training
        self.updates.zero_()
        try:
            with torch.enable_grad():
                self.train()
                yield
        finally:
            self.train(was_training)

    def deviations(self, summary: Tensor) -> Tensor:
        """Return ``summary [N, summary_channels]`` less the usual one."""
        if self.training and torch.is_grad_enabled():
            self.updates.add_(1)
            self._track(self.mean, summary.detach().mean(0))
        return summary - self.mean

    def forward(self, states: Tensor, adjacency: Adjacency) -> tuple[Tensor, Tensor, Tensor]:
        """Judge each neighbourhood by its ``states [N, state_channels]``, which are deviations.

        Returns:
            The sum of the states over each utterance and its neighbours, the multiple ``[N, 1]`` of such a
            sum that is to be taken off, and the multiple that is trusted to be the speaker.
        """
        own = torch.cat([torch.ones_like(states[:, :1]), states], 1)
        count, total = (own + adjacency.sum_over_speaker(own)).tensor_split([1], 1)
        others = count - 1
        with torch.autocast(states.device.type, enabled=False):
            if self.training and torch.is_grad_enabled():
                self._track_axes((states - total / count).detach(), (others / count).detach())
            # With gradients, the encoder would learn to fake variety.
            log_variety = self._log_variety(states.detach() if self.training else states, count, adjacency)
        trust = (STEEPNESS * (log_variety - math.log(HALF_TRUSTED))).sigmoid()[:, None]
        share = others / (others + PRIOR_NEIGHBOURS) / count
        strength = STRENGTH_PACE * self.strength
        if not self.training:
            strength = strength.maximum((NEW_SPEAKER_FACTOR * strength).clamp_max(FIRST_STRENGTH))
        return total, share * (trust * strength - (1 - trust) * AGREEMENT), share * trust

    def _log_variety(self, states: Tensor, count: Tensor, adjacency: Adjacency) -> Tensor:
        """The mean log variance along each axis that the axes before it leave unexplained, ``[N]``."""
        axes, points = len(self.shares), (states @ self.whitening).clamp(-FARTHEST, FARTHEST)
        own = torch.cat([points, (points[:, :, None] * points[:, None]).flatten(1)], 1)
        total, products = _precise(own + adjacency.sum_over_speaker(own)).tensor_split([axes], 1)
        scatter = products.unflatten(1, (axes, axes)) - total[:, :, None] * (total / count)[:, None]
        ridge = RIDGE * torch.eye(axes, device=states.device)
        factor = torch.linalg.cholesky_ex(scatter / (count[:, None] - 1).clamp_min(1) + ridge).L
        return 2 * factor.diagonal(0, 1, 2).clamp_min(RIDGE).log().to(states) @ self.shares

    def _track(self, running: Tensor, value: Tensor) -> None:
        # A batch that overflowed is skipped, as a gradient scaler skips its step.
        value = torch.where(value.isfinite().all(), value, running)
        running.lerp_(value, self.updates.reciprocal().clamp_min(MOMENTUM))

    def _track_axes(self, residuals: Tensor, freedom: Tensor) -> None:
        self._track(self.scatter, residuals.T @ residuals / residuals.shape[0])
        self._track(self.freedom, freedom.mean())
        covariance = _precise(self.scatter) / _precise(self.freedom).clamp_min(1e-12)
        # Orthogonal iteration from a fixed start, at a fiftieth of the cost of a full decomposition.
        axes = torch.arange(self.whitening.numel()).to(covariance).square().sin().view_as(self.whitening)
        for _ in range(3):
            axes = torch.linalg.qr(covariance @ (covariance @ axes)).Q
        variances = (axes * (covariance @ axes)).sum(0)
        variances = variances + 1e-3 * variances.sum() + 1e-12
        self.whitening.copy_(axes * variances.rsqrt() * (variances.sum() > 1e-10))
        self.shares.copy_(variances / variances.sum())


def _precise(values: Tensor) -> Tensor:
    """Decompositions have no half-precision kernels."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
