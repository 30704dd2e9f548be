"""The few parameters that are fitted on valid speakers: the blend, the speaker gate and calibration.

The trained models are nearly always right on their own speakers, so only unseen ones show how far to trust
them or their neighbours.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import scatter

from speakergraph.emotion.conditions import rehearsal_graphs
from speakergraph.emotion.graphs import Utterances
from speakergraph.emotion.losses import BalancedLoss
from speakergraph.emotion.network import Network
from speakergraph.emotion.settings import Settings
from speakergraph.graph.data import UtteranceGraph
from speakergraph.graph.loader import GraphLoader
from speakergraph.nn.utterance_model import Reading

# How many nats of valid loss it takes to move a parameter one unit from where it starts.
PRIOR_STRENGTH = {
    "linear_path.blend": 10.0,
    "gate.variety": 0.1,
    "gate.readings": 6.0,
    "gate.centre": 50.0,
    "log_scale": 1.0,
    "offset": 0.1,
}
# The weight on the squared loss by which any kind of neighbourhood does worse than being alone.
HARM_PENALTY = 5.0
# Speakers of one mood are staged, so gains on them count for little. Else the gate would learn to smooth.
STAGED_REWARD = 0.15
MULTI_LABEL_READING = (0.0, 0.3, 0.8, 0.0)
TRAIN_SAMPLE = 4096


def calibrate(network: Network, train: UtteranceGraph, valid: Utterances, settings: Settings) -> None:
    """Fit all that follows the trained models.

    One-of-many probabilities treat the classes as equally likely beforehand, so that the most probable
    class is the best choice for UAR. Multi-label ones follow each emotion's real rate, which makes that
    rate the best threshold.
    """
    sample = train_sample(train)
    for model in network.eval().models:
        model.fit_statistics(sample, network.chunking())
    y = valid.nodes.y.to(network.offset.device)
    weight = valid.nodes.get("weight")
    loss, whole = BalancedLoss(y, len(network.offset), network.multi_label, weight), valid.graph(settings)
    targets, reading = loss.targets(y, weight), next(network.read([whole]))
    if (path := network.linear_path) is not None:
        path.fit(train, whole, network.standardize)
        both = (
            reading.logits if reading.alone is None else reading.alone,
            path.logits(whole, network.standardize),
        )
        minimise(lambda: loss(path(*both), targets).sum(), {"linear_path.blend": path.blend})
    fitted = {"log_scale": network.log_scale}
    if network.multi_label or settings.model_per_emotion:
        fitted["offset"] = network.offset
    if network.multi_label:
        targets = targets * len(network.offset) / loss.weights
        network.thresholds.copy_((y.nansum(0) + 0.5) / ((~y.isnan()).sum(0) + 1))
    # Fitted without the gate, which would otherwise meet its harm penalty by making lone clips worse.
    reading = next(network.read([whole]))
    alone = reading.logits if reading.alone is None else reading.alone
    minimise(lambda: loss(network.calibrated(alone), targets).sum(), fitted)
    if network.gate is not None:
        (typical,) = network.read([sample])
        assert typical.alone is not None
        network.gate.centre.copy_(typical.alone.mean(0))
        if network.multi_label:
            # The usual start takes a speaker's mean off, which is shown to be safe only for one of many.
            network.gate.readings.copy_(torch.tensor(MULTI_LABEL_READING))
        objective = _gate_objective(network, *rehearsal_graphs(valid, settings), loss, targets)
        minimise(objective, dict(network.gate.named_buffers("gate")))


def _gate_objective(
    network: Network,
    natural: list[UtteranceGraph],
    staged: list[UtteranceGraph],
    loss: BalancedLoss,
    targets: Tensor,
) -> Callable[[], Tensor]:
    """The loss over all kinds of neighbourhood, plus a penalty on each in which neighbours do harm."""
    graphs, count, device = natural + staged, len(targets), targets.device
    readings = list(network.read(graphs))
    reading = Reading(*map(torch.cat, zip(*readings, strict=True)))
    alone = reading.alone
    assert alone is not None
    targets = targets.repeat(len(graphs), 1, 1)
    rewards = torch.tensor([1.0] * len(natural) + [STAGED_REWARD] * len(staged), device=device)
    rewards = (rewards / rewards.sum()).repeat_interleave(count)
    kind = 2 * torch.arange(len(graphs), device=device).repeat_interleave(count)
    if staged:
        # Counted apart, or the gate would learn to talk a calm speaker's one outburst down to calm.
        kind[len(natural) * count :] += torch.cat(list(map(_is_exception, staged))).to(kind)

    def objective() -> Tensor:
        losses = loss(network(reading), targets)
        harm = scatter(losses - loss(network.calibrated(alone), targets), kind, reduce="mean")
        return losses @ rewards + count * HARM_PENALTY * harm.relu().square().sum()

    return objective


def minimise(
    loss: Callable[[], Tensor], fitted: dict[str, Tensor], priors: Mapping[str, float] = PRIOR_STRENGTH
) -> None:
    """Minimise a loss, summed over valid utterances, plus each parameter's distance from its start."""
    start = {name: value.clone() for name, value in fitted.items()}
    for value in fitted.values():
        value.requires_grad_()
    optimizer = torch.optim.LBFGS(
        fitted.values(), max_iter=100, tolerance_change=1e-4, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        total = loss() + sum(priors[name] * (fitted[name] - start[name]).square().sum() for name in fitted)
        total.backward(inputs=list(fitted.values()))
        return total

    optimizer.step(closure)
    for value in fitted.values():
        value.requires_grad_(False).grad = None


def _is_exception(data: UtteranceGraph) -> Tensor:
    """Whether most of each utterance's speaker shows one emotion, and the utterance another."""
    counts = scatter(functional.one_hot(data.y), data.speaker)[data.speaker]
    return (2 * counts.amax(1) > counts.sum(1)) & (counts.argmax(1) != data.y)


def train_sample(train: UtteranceGraph) -> UtteranceGraph:
    """Some thousands of utterances, in whole neighbourhoods."""
    loader = GraphLoader(train, TRAIN_SAMPLE, shuffle=True, generator=torch.Generator().manual_seed(0))
    nodes = torch.cat(loader.plan())
    if "rivals" in train:  # a corpus of one emotion does not show how much a speaker varies
        moods = scatter(functional.one_hot(train.y), train.speaker).count_nonzero(1)[train.speaker]
        nodes = nodes[moods[nodes] > 1] if (moods > 1).any() else nodes
    return loader.batch(nodes[:TRAIN_SAMPLE])
