"""The Speaker-aligned Graph Memory Network."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speakergraph.graph.data import UtteranceGraph, first_rows
from speakergraph.nn.chunking import Chunking
from speakergraph.nn.memory_cell import GraphMemoryCell
from speakergraph.nn.packing import Packing
from speakergraph.nn.speaker_gate import SpeakerGate
from speakergraph.nn.utterance_model import Output, UtteranceModel, Widths


class Evidence(NamedTuple):
    """All that SaGMN knows of each utterance before it hears any neighbour."""

    messages: Tensor  # [steps, graph_channels], utterance after utterance
    context: Tensor  # [N, all hidden]
    alone: Tensor  # [N, C] logits, or [N, 0] without the speaker gate


class SaGMN(UtteranceModel):
    """SaGMN of Li and Lee (2020): attentive LSTMs, the graph memory cell (Eq. 2-7) and a classifier.

    A prediction depends on the utterance and on its neighbours in the graph, and on nothing else. The
    paper's model is ``adjacency="dot", root=False, speaker_gate=False``, with ``graph_channels=256,
    memory_channels=128, head_channels=(128, 64)``.

    Args:
        in_channels: The width of each named modality.
        out_channels: The number of logits.
        hidden_channels: The width of each modality's LSTM, or one width for all. By default 128.
        graph_channels: The width after the graph convolution.
        memory_channels: The width of the memory.
        head_channels: The classifier's hidden widths.
        dropout: The share of features that training drops.
        adjacency: ``"sparse"``, ``"dense"`` or ``"dot"``; see :class:`GraphMemoryCell`.
        root: Whether the convolution has a root term; see :class:`GraphMemoryCell`.
        speaker_gate: Whether to correct the logits for the speaker; see :class:`SpeakerGate`.

    Shapes:
        - input: a graph of ``N`` utterances from :func:`speakergraph.utterance_graph`
        - output: logits ``[N, out_channels]``
    """

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        hidden_channels: Widths | int | None = None,
        *,
        graph_channels: int = 64,
        memory_channels: int = 64,
        head_channels: Sequence[int] = (128,),
        dropout: float = 0.0,
        adjacency: str = "sparse",
        root: bool = True,
        speaker_gate: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, hidden_channels, memory_channels, head_channels, dropout)
        self.cell = GraphMemoryCell(2 * self.state_channels, graph_channels, memory_channels, adjacency, root)
        self.gate = SpeakerGate(out_channels) if speaker_gate else None

    def output(self, data: UtteranceGraph) -> Output:
        return self._gated(*self._both_passes(data))

    def training_logits(self, data: UtteranceGraph) -> list[Tensor]:
        """Return the logits before the gate, which is better fitted afterwards, on unseen speakers."""
        alone, together, _ = self._both_passes(data)
        return [together.logits] if self.gate is None else [together.logits, alone]

    def predict(self, data: UtteranceGraph, chunking: Chunking | None = None) -> Output:
        evidence = self.evidence(data, chunking)
        with torch.no_grad():
            return self._gated(evidence.alone, *self.listen(data, evidence, chunking))

    def evidence(self, data: UtteranceGraph, chunking: Chunking | None = None) -> Evidence:
        """The first half of :meth:`predict`, which holds for any edges among the same utterances."""
        chunking = chunking or Chunking()
        with chunking.evaluating(self) as device:
            shape = (int(data.lengths.sum()), self.cell.conv.out_channels)
            weight = self.cell.conv.lin.weight
            messages = (
                chunking.allocate(shape) if chunking.allocate and weight.is_cpu else weight.new_zeros(shape)
            )
            start = first_rows(data.lengths)

            def work(nodes: Tensor) -> Sequence[Tensor]:
                own, context, packing = self._encoded(chunking.load(data, nodes, device))
                messages.index_copy_(0, start[nodes].to(device)[packing.node] + packing.step, own)
                if self.gate is None:
                    return context, context[:, :0]
                return context, self.classify(context, self.cell.memory(own, packing))

            context, alone = chunking.collect(data, work)
            return Evidence(chunking.merged(data, messages), context, alone)

    def listen(
        self, data: UtteranceGraph, evidence: Evidence, chunking: Chunking | None = None
    ) -> tuple[Output, Tensor | None]:
        """The second half of :meth:`predict`: the output before the gate, and the gate's survey."""
        chunking = chunking or Chunking()
        with chunking.evaluating(self) as device:
            adjacency = self.cell.link(data, evidence.messages)

            def work(nodes: Tensor) -> Output:
                nodes = nodes.to(device)
                packing = Packing(adjacency.lengths[nodes])
                memory = self.cell.memory(self.cell.align(adjacency, nodes, packing), packing)
                return Output(self.classify(evidence.context[nodes], memory), memory)

            together = Output(*chunking.collect(data, work))
            return together, None if self.gate is None else self.gate.survey(evidence.alone, adjacency)

    def _encoded(self, data: UtteranceGraph) -> tuple[Tensor, Tensor, Packing]:
        """Return the packed messages, the context and their packing."""
        states = self.encode(data)
        return states.projected_pairs(self.cell.conv.lin.weight), self.context(states), states.packing

    def _both_passes(self, data: UtteranceGraph) -> tuple[Tensor, Output, Tensor | None]:
        """Return the logits of each utterance alone, the output with neighbours, and the gate's survey."""
        own, context, packing = self._encoded(data)
        adjacency = self.cell.link(data, packing.unpack(own))
        aligned = self.cell.align(adjacency, torch.arange(len(context), device=context.device), packing)
        if self.gate is None:
            memory = self.cell.memory(aligned, packing)
            return context[:, :0], Output(self.classify(context, memory), memory), None
        # Each utterance goes in twice, on adjacent rows, so that one step loop serves both passes.
        twice = torch.stack([own, aligned], 1).flatten(0, 1)
        memories = self.cell.memory(twice, Packing(data.lengths.repeat_interleave(2)))
        alone, together = (self.classify(context, memories[at::2]) for at in range(2))
        return alone, Output(together, memories[1::2]), self.gate.survey(alone, adjacency)

    def _gated(self, alone: Tensor, together: Output, survey: Tensor | None) -> Output:
        if self.gate is None:
            return together
        return Output(self.gate(alone, together.logits, survey), together.memory)
