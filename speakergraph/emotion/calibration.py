"""The few parameters that are fitted on valid speakers: the speaker gate, calibration and thresholds."""

import torch
from torch import Tensor

from speakergraph.emotion.conditions import rehearsal_graphs
from speakergraph.emotion.graphs import Utterances
from speakergraph.emotion.losses import BalancedLoss
from speakergraph.emotion.network import Network, Reading
from speakergraph.emotion.settings import Settings
from speakergraph.graph.data import UtteranceGraph

# How many nats of valid loss it takes to move a parameter one unit from where it starts.
PRIOR_STRENGTH = {
    "gate.variety": 0.02,
    "gate.readings": 2.0,
    "gate.centre": 50.0,
    "log_scale": 1.0,
    "offset": 0.1,
}
CENTRE_SAMPLE = 2000


def calibrate(network: Network, train: UtteranceGraph, valid: Utterances, settings: Settings) -> None:
    """Fit the gate and the calibration together, by the log loss on valid in many kinds of company.

    The trained models are nearly always right on their own speakers, so only unseen ones show how far
    neighbours help. One-of-many probabilities treat the classes as equally likely beforehand, so that the
    most probable class is the best choice for UAR. Multi-label ones follow each emotion's real rate, which
    makes that rate the best threshold.
    """
    fitted = {"log_scale": network.log_scale}
    graphs = [valid.graph(settings)]
    if network.multi_label or settings.model_per_emotion:
        fitted["offset"] = network.offset
    if network.gate is not None:
        network.gate.centre.data.copy_(_typical_logits(network, train))
        fitted |= dict(network.gate.named_parameters("gate"))
        graphs = list(rehearsal_graphs(valid, settings))
    fields = zip(*network.read(graphs), strict=True)
    reading = Reading(*(None if parts[0] is None else torch.cat(parts) for parts in fields))
    y = torch.cat([valid.nodes.y] * len(graphs)).to(network.offset.device)
    loss = BalancedLoss(y, len(network.offset), network.multi_label)
    targets = loss.targets(y)
    if network.multi_label:
        targets *= len(network.offset) / loss.weights
    start = {name: parameter.detach().clone() for name, parameter in fitted.items()}
    optimizer = torch.optim.LBFGS(
        fitted.values(), max_iter=80, history_size=20, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        prior = sum(PRIOR_STRENGTH[name] * (fitted[name] - start[name]).square().sum() for name in fitted)
        total = loss(network(reading), targets) + prior / len(valid.speaker)
        total.backward(inputs=list(fitted.values()))
        return total

    with torch.enable_grad():
        optimizer.step(objective)
    if network.multi_label:
        labels = valid.nodes.y
        network.thresholds.copy_((labels.nansum(0) + 0.5) / ((~labels.isnan()).sum(0) + 1))


def _typical_logits(network: Network, train: UtteranceGraph) -> Tensor:
    """The mean logits of an ordinary speaker, from a sample of train."""
    sample = train.take(train.fingerprint.argsort()[:: -(-len(train.lengths) // CENTRE_SAMPLE)])
    (reading,) = network.read([sample.set_edges(torch.empty(2, 0, dtype=torch.long), torch.empty(0))])
    assert reading.alone is not None
    return reading.alone.mean(0)
