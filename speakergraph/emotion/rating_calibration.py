"""Fits the blend, the scale and the gate of a run of ratings, on its valid speakers."""

import copy

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from speakergraph.emotion.calibration import STAGED_REWARD, minimise, train_sample
from speakergraph.emotion.conditions import rehearsal_graphs
from speakergraph.emotion.graphs import Utterances
from speakergraph.emotion.rating_network import (
    RatingLoss,
    RatingNetwork,
    correlations,
    share_between_speakers,
)
from speakergraph.emotion.settings import Settings
from speakergraph.graph.data import UtteranceGraph
from speakergraph.nn.rating_gate import RatingGate
from speakergraph.nn.utterance_model import Reading

PRIOR_STRENGTH = {
    "blend": 10.0,
    "log_scale": 4.0,
    "offset": 100.0,
    "variety": 2.0,
    "readings": 3.0,
    "log_prior_count": 1.0,
}
# The weights on the squares by which neighbours raise the error, and lower the concordance. The error alone
# would hardly notice a level being flattened.
HARM_PENALTY, DISCORD_PENALTY = 30.0, 1000.0
# A speaker's utterances share one bias, so together they are worth at most this many independent ones.
MOST_ROWS_A_SPEAKER = 12
# What is assumed before valid is seen: how much of a rating an estimate follows, and the variance of a bias.
USUAL_SLOPE, USUAL_BIAS = 0.6, 0.1
# Estimates of least error huddle at the mean when they are weak, which concordance punishes. Below this
# correlation they are spread out part of the way: at 0.4, that gains 0.07 of concordance for 2% of error.
STRETCH_BELOW = 0.8


def calibrate_ratings(
    network: RatingNetwork, train: UtteranceGraph, valid: Utterances, settings: Settings
) -> None:
    """Fit all that follows the trained models."""
    sample, device = train_sample(train), network.offset.device
    for model in network.eval().models:
        model.fit_statistics(sample, network.chunking())
    loss, train, whole = RatingLoss(train.y), copy.copy(train), valid.graph(settings)
    extremes = train.y.nan_to_num(torch.inf).amin(0), train.y.nan_to_num(-torch.inf).amax(0)
    network.scale.copy_(torch.stack([loss.mean, loss.deviation, *extremes]))
    train.y, whole.y = loss.standardized(train.y), loss.standardized(whole.y)
    y = whole.y.to(device)
    weight = min(1.0, MOST_ROWS_A_SPEAKER * len(whole.speaker.unique()) / len(y))

    def alone() -> Tensor:
        (reading,) = network.read([whole])
        return reading.logits if reading.alone is None else reading.alone

    if (path := network.linear_path) is not None:
        own = alone()
        path.fit(train, whole, network.standardize)
        linear = path.logits(whole, network.standardize)
        minimise(
            lambda: weight * _squared_errors(path(own, linear), y).mean(1).sum(),
            {"blend": path.blend},
            PRIOR_STRENGTH,
        )
    outputs = alone()
    minimise(
        lambda: weight * _squared_errors(network.calibrated(outputs), y).sum(),
        {"log_scale": network.log_scale, "offset": network.offset},
        PRIOR_STRENGTH,
    )
    if isinstance(gate := network.gate, RatingGate):
        natural, staged = rehearsal_graphs(valid, settings)
        readings = list(network.read(natural + staged))
        _start_gate(gate, next(network.read([sample])), readings[0], y, whole.speaker.to(device))
        between = share_between_speakers(train.y, train.speaker).to(device)
        # Where speakers really differ in level, their mean estimate is that level, and not a bias.
        gate.readings[1, 0] = USUAL_SLOPE * between / (USUAL_SLOPE**2 * between + USUAL_BIAS) - 1
        _fit_gate(network, gate, readings, staged, y, weight)
    agreement = correlations(outputs, y)
    network.log_scale += (agreement > 0) * (STRETCH_BELOW / agreement.clamp(0.3, STRETCH_BELOW)).log() / 2


def _squared_errors(outputs: Tensor, y: Tensor) -> Tensor:
    return (outputs - y.nan_to_num()).square() * ~y.isnan()


def _start_gate(gate: RatingGate, train: Reading, valid: Reading, y: Tensor, speaker: Tensor) -> None:
    """Measure how estimates usually spread within a speaker, and how much of that is error."""
    assert train.alone is not None and valid.alone is not None  # noqa: PT018
    gate.centre.copy_(train.alone.mean(0))
    outputs, known = valid.alone + 0 * y, (~y.isnan()).float()
    counts = scatter(known, speaker)
    outputs, y = (
        values - (scatter(values.nan_to_num(), speaker) / counts)[speaker] for values in (outputs, y)
    )
    freedom = (counts - 1).clamp_min(0).sum(0)
    gate.usual.copy_((outputs.square().nansum(0) / freedom.clamp_min(1)).clamp_min(1e-4))
    gate.gap.copy_(-(1 - 0.95 * correlations(outputs, y).clamp_min(0).square()).log())


def _fit_gate(
    network: RatingNetwork,
    gate: RatingGate,
    readings: list[Reading],
    staged: list[UtteranceGraph],
    y: Tensor,
    weight: float,
) -> None:
    """Minimise the error in all kinds of neighbourhood, with a penalty on each in which they harm."""
    reading = Reading(*map(torch.cat, zip(*readings, strict=True)))
    assert reading.alone is not None
    natural, truth = len(readings) - len(staged), y.repeat(len(readings), 1)
    rewards = y.new_tensor([1.0] * natural + [STAGED_REWARD / y.shape[1]] * len(staged))
    rewards = (rewards / rewards.sum()).repeat_interleave(len(y))
    kind = 2 * torch.arange(len(readings), device=y.device).repeat_interleave(len(y))[:, None]
    # Counted apart, or the gate would learn to talk a calm speaker's one outburst down to calm.
    exceptions = [torch.zeros_like(y)] * natural + [
        _is_exception(y, data.speaker.to(y.device)) for data in staged
    ]
    kind = (kind + torch.cat(exceptions).long()) * y.shape[1] + torch.arange(y.shape[1], device=y.device)

    def losses(outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each squared error, and for each graph and rating about one less the concordance."""
        errors = _squared_errors(outputs, truth)
        squares = _squared_errors(outputs, 0 * truth) + truth.nan_to_num().square()
        return errors, errors.view(-1, *y.shape).sum(1) / squares.view(-1, *y.shape).sum(1).clamp_min(1e-9)

    errors_alone, discord_alone = losses(network.calibrated(reading.alone))

    def objective() -> Tensor:
        errors, discord = losses(network(reading))
        harm = scatter((errors - errors_alone).flatten(), kind.flatten(), reduce="mean")
        penalty = HARM_PENALTY * harm.relu().square().sum()
        penalty += DISCORD_PENALTY * (discord - discord_alone).relu().square().sum()
        return weight * (rewards @ errors.sum(1) + len(y) * penalty)

    fitted = {name: getattr(gate, name) for name in ("variety", "readings", "log_prior_count")}
    minimise(objective, fitted, PRIOR_STRENGTH)


def _is_exception(y: Tensor, speaker: Tensor) -> Tensor:
    """Whether each rating lies over a deviation from its speaker's mean."""
    means = scatter(y.nan_to_num(), speaker) / scatter((~y.isnan()).float(), speaker)
    return (y - means[speaker]).abs() > 1
