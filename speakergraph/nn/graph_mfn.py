"""Graph-MFN, whose graph joins sets of modalities and has nothing to do with speakers."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor

from speakergraph.graph.tensors import GraphTensors
from speakergraph.nn.dense import Linear, perceptron
from speakergraph.nn.gated_memory import GatedMemory
from speakergraph.nn.utterance_model import States, UtteranceModel, Widths


class DynamicFusionGraph(torch.nn.Module):
    """A vertex for each set of modalities, fed by its subsets, and an output vertex fed by them all.

    Each edge is scaled by an efficacy between 0 and 1, worked out from the single modalities.

    Shapes:
        - input: one ``[steps, in_channels[i]]`` for each modality
        - output: ``[steps, out_channels]``
    """

    def __init__(self, in_channels: Sequence[int], out_channels: int, hidden_channels: int = 100) -> None:
        super().__init__()
        modalities = range(len(in_channels))
        sets = [set(chosen) for size in modalities for chosen in combinations(modalities, size + 1)]
        self.parents = [
            [at for at, other in enumerate(sets) if other < joint] for joint in sets[len(modalities) :]
        ]
        self.parents.append(list(range(len(sets))))
        widths = [*in_channels, *[out_channels] * len(self.parents)]
        self.vertices = torch.nn.ModuleList(
            perceptron(sum(widths[at] for at in parents), hidden_channels, out_channels)
            for parents in self.parents
        )
        self.efficacy = perceptron(sum(in_channels), hidden_channels, sum(map(len, self.parents)))

    def forward(self, singles: Sequence[Tensor]) -> Tensor:
        values = list(singles)
        efficacies = iter(self.efficacy(torch.cat(values, 1)).sigmoid().split(1, dim=1))
        for parents, vertex in zip(self.parents, self.vertices, strict=True):
            values.append(vertex(torch.cat([values[at] * next(efficacies) for at in parents], 1)))
        return values[-1]


class GraphMFN(UtteranceModel):
    """Graph-MFN of Zadeh et al. (2018): a dynamic fusion graph in place of MFN's attention.

    The output vertex is not fed back to the LSTMs. Arguments as :class:`SaGMN`, and ``vertex_channels``,
    the width of the vertices that join modalities.
    """

    attentive = False

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        hidden_channels: Widths | None = None,
        *,
        vertex_channels: int = 128,
        memory_channels: int = 128,
        head_channels: Sequence[int] = (128,),
        dropout: float = 0.0,
    ) -> None:
        super().__init__(in_channels, out_channels, hidden_channels, memory_channels, head_channels, dropout)
        hidden = list(self.hidden_channels.values())
        self.singles = torch.nn.ModuleList(Linear(2 * width, width) for width in hidden)
        self.fusion = DynamicFusionGraph(hidden, vertex_channels)
        self.memory = GatedMemory(vertex_channels, memory_channels, proposal_channels=(128,))

    def remember(self, states: States, graph: GraphTensors) -> Tensor:
        singles = [
            single(torch.cat([states.packing.previous(outputs), outputs], 1)).relu_()
            for single, outputs in zip(self.singles, states.outputs, strict=True)
        ]
        return self.memory(self.fusion(singles), states.packing)
