"""The Speaker-aligned Graph Memory Network."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from speakergraph.graph.data import UtteranceGraph, first_rows
from speakergraph.graph.tensors import GraphTensors, as_utterance_graph, graph_tensors
from speakergraph.nn.chunking import Chunking
from speakergraph.nn.memory_cell import GraphMemoryCell
from speakergraph.nn.packing import Packing
from speakergraph.nn.speaker_gate import SpeakerGate
from speakergraph.nn.utterance_model import Kept, Reading, UtteranceModel, Widths


class SaGMN(UtteranceModel):
    """SaGMN of Li and Lee (2020): attentive LSTMs, the graph memory cell (Eq. 2-7) and a classifier.

    A prediction depends on the utterance and on its neighbours in the graph, and on nothing else. The
    paper's model is ``adjacency="dot", root=False``, with ``graph_channels=256,
    memory_channels=128, head_channels=(128, 64)``.

    Args:
        in_channels: The features' width, or that of each named modality.
        out_channels: The number of logits.
        hidden_channels: The width of each modality's LSTM, or one width for all. By default 128.
        graph_channels: The width after the graph convolution.
        memory_channels: The width of the memory.
        head_channels: The classifier's hidden widths.
        dropout: The share of features that training drops.
        adjacency: ``"sparse"``, ``"dense"`` or ``"dot"``; see :class:`GraphMemoryCell`.
        root: Whether the convolution has a root term; see :class:`GraphMemoryCell`.
        centre: Whether the memory takes the speaker's bias off; see :class:`GraphMemoryCell`.
        speaker_gate: Whether to correct the logits for the speaker too; see :class:`SpeakerGate`.

    Shapes:
        - input: ``x`` as ``[N, F]``, ``[N, T, F]`` or a dict of them, and ``edge_index``; or a ``Data``
        - output: logits ``[N, out_channels]``
    """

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
        adjacency: str = "sparse",
        root: bool = True,
        centre: bool = True,
        speaker_gate: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, hidden_channels, memory_channels, head_channels, dropout)
        states = self.state_channels
        self.cell = GraphMemoryCell(
            2 * states, graph_channels, memory_channels, adjacency, root, centre, states
        )
        self.gate = SpeakerGate(out_channels) if speaker_gate else None

    def output(self, graph: GraphTensors) -> Reading:
        states = self.encode(graph)
        steps, context = states.paired_cells(), self.context(states)
        aligned = self.cell(steps, graph, context=context)
        alone = (
            None
            if self.gate is None
            else self._alone(context, steps.times(self.cell.conv.lin.weight), steps.packing)
        )
        return self._reading(self.classify(aligned), aligned[:, self.state_channels :], alone, graph)

    def read(
        self,
        graphs: Sequence[Data],
        chunking: Chunking | None = None,
        adjust: Callable[[Tensor], Tensor] = torch.clone,
    ) -> Iterator[Reading]:
        chunking, nodes = chunking or Chunking(), as_utterance_graph(graphs[0])
        messages, summary, alone = self._encode_in_chunks(nodes, chunking)
        for graph in map(graph_tensors, graphs):
            logits, memory = self._listen_in_chunks(nodes, graph, messages, summary, chunking)
            yield self._reading(adjust(logits), memory, None if self.gate is None else adjust(alone), graph)

    def read_next(
        self,
        utterance: UtteranceGraph,
        graph: Data,
        earlier: Sequence[Kept],
        chunking: Chunking,
        adjust: Callable[[Tensor], Tensor] = torch.clone,
    ) -> tuple[Reading, Kept]:
        with chunking.evaluating(self) as device:
            own, summary, alone = self._encode_in_chunks(utterance, chunking)
            kept = own, summary, alone if self.gate is None else adjust(alone)
            messages, summary, alone = (torch.cat(parts) for parts in zip(*earlier, kept, strict=True))
            edges, last = graph_tensors(graph), torch.tensor([len(earlier)], device=device)
            packing = Packing(utterance.lengths.to(device))
            aligned = self.cell.align(edges, summary, messages)(last, own, packing)
            logits, memory = adjust(self.classify(aligned)), aligned[:, self.state_channels :]
            if self.gate is None:
                return Reading(logits, memory), kept
            neighbourhood = self.gate.neighbourhood(alone, self.cell.link(edges))
            return Reading(logits, memory, alone[-1:], neighbourhood[-1:]), kept

    def fit_statistics(self, data: Data, chunking: Chunking | None = None) -> None:
        if self.cell.centring is not None:
            summary = self._encode_in_chunks(as_utterance_graph(data), chunking or Chunking())[1]
            with self.cell.centring.fitting():
                self.cell.align(graph_tensors(data), summary)

    def _alone(self, context: Tensor, messages: Tensor, packing: Packing) -> Tensor:
        return self.classify(context, self.cell.memory(messages, packing))

    def _reading(self, logits: Tensor, memory: Tensor, alone: Tensor | None, graph: GraphTensors) -> Reading:
        neighbourhood = None
        if self.gate is not None and alone is not None:
            neighbourhood = self.gate.neighbourhood(alone, self.cell.link(graph))
        return Reading(logits, memory, alone, neighbourhood)

    def _encode_in_chunks(self, data: UtteranceGraph, chunking: Chunking) -> tuple[Tensor, Tensor, Tensor]:
        """Return all steps' messages end to end, the summaries and, for a gate, the logits alone."""
        with chunking.evaluating(self) as device:
            weight, start = self.cell.conv.lin.weight, first_rows(data.lengths)
            shape = (int(data.lengths.sum()), len(weight))
            messages = (
                chunking.allocate(shape) if chunking.allocate and weight.is_cpu else weight.new_zeros(shape)
            )

            def work(nodes: Tensor) -> Sequence[Tensor]:
                states = self.encode(chunking.load(data, nodes, device))
                steps, context, packing = states.paired_cells(), self.context(states), states.packing
                own = steps.times(weight)
                messages.index_copy_(0, start[nodes].to(device)[packing.node] + packing.step, own)
                alone = context[:, :0] if self.gate is None else self._alone(context, own, packing)
                return self.cell.summarise(steps, context), alone

            summary, alone = chunking.collect(data, work)
            return chunking.merged(data, messages), summary, alone

    def _listen_in_chunks(
        self, data: UtteranceGraph, graph: GraphTensors, messages: Tensor, summary: Tensor, chunking: Chunking
    ) -> list[Tensor]:
        with chunking.evaluating(self) as device:
            output, lengths = self.cell.align(graph, summary, messages), data.lengths.to(device)
            start = first_rows(lengths)

            def work(nodes: Tensor) -> Sequence[Tensor]:
                nodes = nodes.to(device)
                packing = Packing(lengths[nodes])
                aligned = output(nodes, packing.pack(messages, start[nodes]), packing)
                return self.classify(aligned), aligned[:, self.state_channels :]

            return chunking.collect(data, work)
