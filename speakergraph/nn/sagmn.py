"""The Speaker-aligned Graph Memory Network."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speakergraph.graph.data import UtteranceGraph, first_rows, spans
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
        evidence, together, _ = self._both_passes(data)
        return [together.logits] if self.gate is None else [together.logits, evidence.alone]

    def predict(self, data: UtteranceGraph, chunking: Chunking | None = None) -> Output:
        evidence = self.evidence(data, chunking)
        with torch.no_grad():
            return self._gated(evidence, *self.listen(data, evidence, chunking))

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
                found, _ = self._first_pass(chunking.load(data, nodes, device))
                messages.index_copy_(0, spans(start[nodes], data.lengths[nodes]).to(device), found.messages)
                return found.context, found.alone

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
                memory = self.cell.listen(adjacency, nodes, Packing(adjacency.lengths[nodes]))
                return Output(self.classify(evidence.context[nodes], memory), memory)

            together = Output(*chunking.collect(data, work))
            return together, None if self.gate is None else self.gate.survey(evidence.alone, adjacency)

    def _first_pass(self, data: UtteranceGraph) -> tuple[Evidence, Packing]:
        states = self.encode(data)
        messages, context = self.cell.messages(states.cell_pairs()), self.context(states)
        alone = context[:, :0]
        if self.gate is not None:
            alone = self.classify(context, self.cell.memory(messages, states.packing))
        return Evidence(states.packing.unpack(messages), context, alone), states.packing

    def _both_passes(self, data: UtteranceGraph) -> tuple[Evidence, Output, Tensor | None]:
        evidence, packing = self._first_pass(data)
        adjacency = self.cell.link(data, evidence.messages)
        memory = self.cell.listen(
            adjacency, torch.arange(len(data.lengths), device=data.lengths.device), packing
        )
        survey = None if self.gate is None else self.gate.survey(evidence.alone, adjacency)
        return evidence, Output(self.classify(evidence.context, memory), memory), survey

    def _gated(self, evidence: Evidence, together: Output, survey: Tensor | None) -> Output:
        if self.gate is None:
            return together
        return Output(self.gate(evidence.alone, together.logits, survey), together.memory)
