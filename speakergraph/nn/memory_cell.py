"""The memory block of AMFN, and SaGMN's with a graph convolution (Eq. 2-7)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from speakergraph.errors import InputError
from speakergraph.graph.tensors import UNNAMED, GraphTensors, graph_tensors
from speakergraph.nn.adjacency import ADJACENCIES, Adjacency
from speakergraph.nn.centring import Centring
from speakergraph.nn.dense import Linear, reset_children
from speakergraph.nn.gated_memory import GatedMemory
from speakergraph.nn.packing import Packing, Steps
from speakergraph.nn.stepwise import stepwise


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

    Eq. 2 is ``ReLU(A c W)``, which gives all of a speaker's utterances nearly the same state. By default an
    utterance keeps its own ``c W``, and the convolution finds its neighbours' mean over their steps. That is
    taken off as far as :class:`Centring` finds it to be the speaker's bias. A ``gain``, learnt for each
    channel, adds that bias and the mean of any neighbours of other speakers.

    Args:
        in_channels: Width of ``c``, the state at each step.
        graph_channels: Width after the convolution.
        memory_channels: Width of the memory.
        adjacency: ``"sparse"`` for the graph's edges, ``"dense"`` for every edge with the same weighting,
            or ``"dot"`` for the paper's dot products over the node count.
        root: Whether an utterance keeps its own ``c W``. Without, this is Eq. 2 as written.
        centre: Whether to take the speaker's bias off. Without, it is ``ReLU(c W + gain * A' c W)`` at each
            step, where ``A'`` leaves out the diagonal.
        context_channels: Width of an optional ``context``, one vector an utterance, which is centred too.
            The neighbours' variety is then judged by it.

    Shapes:
        - input: ``x`` as ``[N, T, in_channels]``, ``[N, in_channels]``, or ``[steps, in_channels]`` laid end
          to end; then the graph as a ``Data``, or its edges as :class:`SaGMN` takes them
        - output: ``[N, context_channels + memory_channels]``
    """

    def __init__(
        self,
        in_channels: int,
        graph_channels: int = 64,
        memory_channels: int = 64,
        adjacency: str = "sparse",
        root: bool = True,
        centre: bool = True,
        context_channels: int = 0,
    ) -> None:
        super().__init__()
        if adjacency not in ADJACENCIES:
            raise InputError(f"adjacency must be one of {', '.join(ADJACENCIES)}, but got '{adjacency}'.")
        self.adjacency, self.context_channels = adjacency, context_channels
        # The weights come normalised and the diagonal is handled here, so GCNConv must add neither.
        self.conv = GCNConv(in_channels, graph_channels, normalize=False, bias=False)
        self.gain = torch.nn.Parameter(torch.empty(graph_channels)) if root else None
        self.centring = (
            Centring(in_channels + context_channels, context_channels or graph_channels)
            if root and centre
            else None
        )
        self.memory = AttentiveMemory(graph_channels, memory_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_children(self)
        if self.gain is not None:
            bound = 1 if self.centring is None else 0.1
            torch.nn.init.uniform_(self.gain, -bound, bound)

    def forward(
        self,
        x: Tensor | Steps,
        edge_index: Any = None,
        edge_weight: Tensor | None = None,
        *,
        context: Tensor | None = None,
        lengths: Tensor | None = None,
        speaker: Any = None,
        embedding: Tensor | None = None,
    ) -> Tensor:
        if isinstance(x, Steps):
            graph = edge_index
        else:
            batch = None
            if isinstance(edge_index, Data):
                held = graph_tensors(edge_index, None, edge_weight, lengths, speaker, embedding)
                _, _, lengths, edge_index, edge_weight, speaker, embedding, batch = held
                lengths = None if x.shape[:-1] == lengths.shape else lengths
            graph = graph_tensors(x, edge_index, edge_weight, lengths, speaker, embedding, batch)
            packing = Packing(graph.lengths)
            x = Steps([packing.pack(graph.x[UNNAMED], graph.start)], packing)
        summary, messages = self.summarise(x, context), x.times(self.conv.lin.weight)
        nodes = torch.arange(summary.shape[0], device=summary.device)
        all_messages = x.packing.unpack(messages) if self.centring is None else None
        return self.align(graph, summary, all_messages)(nodes, messages, x.packing)

    def summarise(self, steps: Steps, context: Tensor | None) -> Tensor:
        """Return each utterance's mean ``c``, followed by its context."""
        if (width := 0 if context is None else context.shape[1]) != self.context_channels:
            raise InputError(
                f"`context` has width {width}, but `context_channels` is {self.context_channels}."
            )
        return steps.mean() if context is None else torch.cat([steps.mean(), context], 1)

    def link(self, graph: GraphTensors) -> Adjacency:
        knows_voices = graph.speaker is not None or graph.embedding is not None
        return ADJACENCIES[self.adjacency if knows_voices else "sparse"](graph, self.conv)

    def align(
        self, graph: GraphTensors, summary: Tensor, all_messages: Tensor | None = None
    ) -> Callable[[Tensor, Tensor, Packing], Tensor]:
        """Pass messages over the whole graph, so that the memory can then run on a chunk of it at a time.

        Args:
            graph: The edges.
            summary: The result of :meth:`summarise` for every utterance.
            all_messages: ``c W`` of all steps, laid end to end. Only a cell that does not centre needs it.

        Returns:
            A function from nodes, their packed ``c W`` and its packing to their output.
        """
        adjacency, context = self.link(graph), summary[:, self.conv.in_channels :]
        if self.centring is None:
            assert all_messages is not None
            steps = stepwise(adjacency, all_messages)
        else:
            mean, states = self.centring.deviations(summary).tensor_split([self.conv.in_channels], 1)
            own, (speaker, strangers) = self.conv.lin(mean).to(mean), adjacency.convolve(mean)
            total, taken, trusted = self.centring(states if self.context_channels else own, adjacency)
            shift = self.gain * (trusted * (own + speaker) + strangers) - taken * (own + speaker)
            context = context - taken * total if self.context_channels else context

        def output(nodes: Tensor, messages: Tensor, packing: Packing) -> Tensor:
            if self.centring is not None:
                aligned = messages + shift.index_select(0, nodes[packing.node])
            else:
                heard, diagonal = steps.mix(nodes, packing)
                aligned = heard + messages * diagonal if self.gain is None else messages + heard * self.gain
            return torch.cat([context.index_select(0, nodes), self.memory(aligned, packing)], 1)

        return output
