"""The Attentive Memory Fusion Network, SaGMN's backbone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from speakergraph.graph.tensors import GraphTensors
from speakergraph.nn.dense import Linear
from speakergraph.nn.memory_cell import AttentiveMemory
from speakergraph.nn.utterance_model import States, UtteranceModel, Widths


class AMFN(UtteranceModel):
    """:class:`SaGMN` without the graph: Eq. 2-7 with the identity for A. Arguments as there."""

    profile_channels = 0

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        hidden_channels: Widths | None = None,
        *,
        graph_channels: int = 64,
        memory_channels: int = 64,
        head_channels: Sequence[int] = (128,),
        dropout: float = 0.0,
    ) -> None:
        super().__init__(in_channels, out_channels, hidden_channels, memory_channels, head_channels, dropout)
        self.projection = Linear(2 * self.state_channels + self.profile_channels, graph_channels, bias=False)
        self.memory = AttentiveMemory(graph_channels, memory_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        # GCNConv's initialisation, so that the graph is the only difference from SaGMN.
        torch.nn.init.xavier_uniform_(self.projection.weight)

    def remember(self, states: States, graph: GraphTensors) -> Tensor:
        return self.memory(states.paired_cells().times(self.projection.weight), states.packing)
