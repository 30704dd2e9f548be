"""The memory block of AMFN, and SaGMN's with a graph convolution (Eq. 2-7)."""

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv

from speakergraph.errors import InputError
from speakergraph.graph.data import UtteranceGraph
from speakergraph.matmul import linear
from speakergraph.nn.adjacency import ADJACENCIES, Adjacency
from speakergraph.nn.dense import Linear, reset_children
from speakergraph.nn.gated_memory import GatedMemory
from speakergraph.nn.packing import Packing


class AttentiveMemory(torch.nn.Module):
    """Eq. 3-7: attention over the features of each step, then the gated memory.

    Shapes:
        - input: ``[steps, in_channels]``, packed, before Eq. 2's ReLU
        - output: ``[N, memory_channels]``
    """

    def __init__(self, in_channels: int, memory_channels: int) -> None:
        super().__init__()
        self.attention = Linear(in_channels, in_channels)
        self.gated = GatedMemory(in_channels, memory_channels, proposal_channels=(128, 32))

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        aligned = x.relu()
        return self.gated(aligned * self.attention(aligned).softmax(1), packing)


class GraphMemoryCell(torch.nn.Module):
    """The speaker-aligned graph memory of Li and Lee (2020), Eq. 2-7.

    Eq. 2 is ``ReLU(A c W)``. With ``root`` it is ``ReLU(c W + gain * (A' c W))``, where ``A'`` leaves out
    the diagonal and ``gain`` is learnt for each channel. The utterance then keeps its own evidence, and a
    channel can lean toward its neighbours or away from them.

    Args:
        in_channels: Width of ``c``, the cell states of two successive steps.
        graph_channels: Width after the convolution.
        memory_channels: Width of the memory.
        adjacency: ``"sparse"`` for the graph's kNN edges, ``"dense"`` for every edge with the same
            weighting, or ``"dot"`` for the paper's dot products over the node count.
        root: Whether to use the root term.

    Shapes:
        - input: ``[steps, in_channels]``, the steps of the graph's utterances laid end to end, and the graph
        - output: ``[N, memory_channels]``
    """

    def __init__(
        self,
        in_channels: int,
        graph_channels: int = 64,
        memory_channels: int = 64,
        adjacency: str = "sparse",
        root: bool = True,
    ) -> None:
        super().__init__()
        if adjacency not in ADJACENCIES:
            raise InputError(f"adjacency must be one of {', '.join(ADJACENCIES)}, but got '{adjacency}'.")
        self.adjacency = adjacency
        # The weights come normalised and the diagonal is handled here, so GCNConv must add neither.
        self.conv = GCNConv(in_channels, graph_channels, normalize=False, bias=False)
        self.gain = torch.nn.Parameter(torch.empty(graph_channels)) if root else None
        self.memory = AttentiveMemory(graph_channels, memory_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_children(self)
        if self.gain is not None:
            torch.nn.init.uniform_(self.gain, -1, 1)

    def forward(self, x: Tensor, data: UtteranceGraph) -> Tensor:
        nodes, packing = torch.arange(len(data.lengths), device=x.device), Packing(data.lengths)
        messages = linear(x, self.conv.lin.weight).to(self.conv.lin.weight.dtype)
        return self.memory(self.align(self.link(data, messages), nodes, packing), packing)

    def link(self, data: UtteranceGraph, messages: Tensor) -> Adjacency:
        """Join the messages ``c W`` of all utterances, laid end to end, to the graph."""
        knows_voices = "speaker" in data or "embedding" in data
        return ADJACENCIES[self.adjacency if knows_voices else "sparse"](data, messages, self._propagate)

    def _propagate(self, matrix: Tensor, messages: Tensor) -> Tensor:
        with torch.autocast(messages.device.type, enabled=False):
            return self.conv.propagate(matrix, x=messages, edge_weight=None)

    def align(self, adjacency: Adjacency, nodes: Tensor, packing: Packing) -> Tensor:
        """Return Eq. 2 before its ReLU for ``nodes``, packed by ``packing``."""
        heard, self_weight = adjacency.mix(nodes, packing)
        own = packing.pack(adjacency.messages, adjacency.start[nodes])
        return heard.addcmul(own, self_weight) if self.gain is None else own.addcmul(heard, self.gain)
