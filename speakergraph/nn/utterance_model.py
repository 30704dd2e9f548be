"""What the six models share: an LSTM for each modality, and inference in chunks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from speakergraph.errors import InputError
from speakergraph.graph.data import UtteranceGraph
from speakergraph.graph.tensors import UNNAMED, Features, GraphTensors, as_utterance_graph, graph_tensors
from speakergraph.nn.chunking import Chunking
from speakergraph.nn.dense import perceptron, reset_children
from speakergraph.nn.lstm import PackedLSTM, TemporalAttention
from speakergraph.nn.packing import Packing, Steps
from speakergraph.nn.rating_gate import RatingGate
from speakergraph.nn.speaker_gate import SpeakerGate

Widths = Mapping[str, int] | int
Kept = tuple[Tensor, ...]
DEFAULT_HIDDEN_CHANNELS = 128


class Output(NamedTuple):
    """Logits ``[N, C]``, and the final memory ``[N, width]`` (with no memory, the attended outputs)."""

    logits: Tensor
    memory: Tensor


class Reading(NamedTuple):
    """An :class:`Output` before the speaker gate, with what the gate needs if there is one."""

    logits: Tensor
    memory: Tensor
    alone: Tensor | None = None
    neighbourhood: Tensor | None = None


class States(NamedTuple):
    """Every modality's packed LSTM outputs and cell states, each ``[steps, hidden]``."""

    outputs: Sequence[Tensor]
    cells: Sequence[Tensor]
    packing: Packing

    def cell_pairs(self) -> Tensor:
        """Return the cell states of the step before and of this step, ``[steps, 2 * all hidden]``."""
        return torch.cat([*map(self.packing.previous, self.cells), *self.cells], 1)

    def paired_cells(self) -> Steps:
        """Return :meth:`cell_pairs` without forming them."""
        return Steps(self.cells, self.packing, paired=True)


class UtteranceModel(torch.nn.Module):
    """The base of the six models.

    Args:
        in_channels: The features' width, or that of each named modality.
        out_channels: The number of logits.
        hidden_channels: The width of each modality's LSTM, or one width for all. By default 128.
        memory_channels: The width of the memory that the classifier reads beside them.
        head_channels: The classifier's hidden widths.
        dropout: The share of input features, the same for all steps of an utterance, and of the
            classifier's inputs, that training drops.
    """

    # Whether the LSTMs are read by attention over time, or at their last step.
    attentive = True
    gate: SpeakerGate | RatingGate | None

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        hidden_channels: Widths | None,
        memory_channels: int,
        head_channels: Sequence[int],
        dropout: float,
    ) -> None:
        super().__init__()
        self.gate = None
        in_channels = in_channels if isinstance(in_channels, Mapping) else {UNNAMED: in_channels}
        if not isinstance(hidden_channels, Mapping):
            hidden_channels = dict.fromkeys(in_channels, hidden_channels or DEFAULT_HIDDEN_CHANNELS)
        if not in_channels or set(hidden_channels) != set(in_channels):
            raise InputError(
                "in_channels and hidden_channels must name the same modalities, one or more, but name "
                f"{list(in_channels)} and {list(hidden_channels)}."
            )
        self.in_channels, self.out_channels = dict(in_channels), out_channels
        self.hidden_channels = {name: hidden_channels[name] for name in in_channels}
        hidden = list(self.hidden_channels.values())
        # Lists rather than dicts of modules, whose keys could not be "train", "type" or "a.b".
        self.lstms = torch.nn.ModuleList(map(PackedLSTM, in_channels.values(), hidden))
        self.attentions = torch.nn.ModuleList(map(TemporalAttention, hidden)) if self.attentive else None
        self.dropout = torch.nn.Dropout(dropout)
        self.head = perceptron(sum(hidden) + memory_channels, *head_channels, out_channels)
        self.state_channels = sum(hidden)

    def reset_parameters(self) -> None:
        reset_children(self)

    def extra_repr(self) -> str:
        return f"in_channels={self.in_channels}, out_channels={self.out_channels}"

    def forward(
        self,
        x: Features | Data,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        *,
        lengths: Tensor | None = None,
        speaker: Any = None,
        embedding: Tensor | None = None,
    ) -> Tensor:
        """Return logits ``[N, out_channels]``, in the order of the nodes.

        Args:
            x: ``[N, F]``, ``[N, T, F]`` or a dict of them by modality; or a ``Data`` that holds ``x`` and any
                of the other arguments.
            edge_index: ``[2, E]``: the neighbour, then the utterance that listens to it.
            edge_weight: ``[E]``, 0 or more. Only their proportions for each listener count.
            lengths: The true steps ``[N]`` of input that is padded on the right.
            speaker: ``[N]`` ids, or one-hot rows. With none, every neighbour counts as the same speaker.
            embedding: Voices ``[N, d]``, for P-AMFN and the dense adjacencies.
        """
        graph = graph_tensors(x, edge_index, edge_weight, lengths, speaker, embedding)
        return self.corrected(self.output(graph))

    def training_logits(self, data: Data) -> list[Tensor]:
        """Return the logits before any speaker gate, which is fitted afterwards, on unseen speakers."""
        reading = self.output(graph_tensors(data))
        return [reading.logits] if reading.alone is None else [reading.logits, reading.alone]

    def predict(self, data: Data, chunking: Chunking | None = None) -> Output:
        """Return the logits of evaluation mode and the memory, a chunk at a time and with no gradients.

        ``data`` may stay on the CPU, or mapped from disk, wherever the model is.
        """
        (reading,) = self.read([data], chunking)
        return Output(self.corrected(reading), reading.memory)

    def read(
        self,
        graphs: Sequence[Data],
        chunking: Chunking | None = None,
        adjust: Callable[[Tensor], Tensor] = torch.clone,
    ) -> Iterator[Reading]:
        """Do :meth:`predict` up to the speaker gate, on graphs that join the same utterances in several ways.

        The LSTMs run once for all. ``adjust`` maps the logits ``[N, C]``, to blend in another model's.
        """
        chunking, data = chunking or Chunking(), as_utterance_graph(graphs[0])
        with chunking.evaluating(self) as device:
            logits, memory = chunking.collect(
                data, lambda nodes: self.output(chunking.load(data, nodes, device))[:2]
            )
        return iter([Reading(adjust(logits), memory)] * len(graphs))

    def read_next(
        self,
        utterance: UtteranceGraph,
        graph: Data,
        earlier: Sequence[Kept],
        chunking: Chunking,
        adjust: Callable[[Tensor], Tensor] = torch.clone,
    ) -> tuple[Reading, Kept]:
        """Do :meth:`read` for one new utterance, without running the LSTMs on its neighbours again.

        Args:
            utterance: Its features.
            graph: Has it as the last node, and needs no features.
            earlier: What this method kept of each of the other nodes.
            chunking: As for :meth:`read`; so is ``adjust``.

        Returns:
            Its reading, and what to keep of it.
        """
        return next(self.read([utterance], chunking, adjust)), ()

    def fit_statistics(self, data: Data, chunking: Chunking | None = None) -> None:
        """Replace the running means of training, if the model keeps any, with those of ``data``.

        It is worth a call after training on altered inputs, as under mixup.
        """

    def corrected(self, reading: Reading) -> Tensor:
        """Return the final logits."""
        if self.gate is None:
            return reading.logits
        return self.gate(reading.alone, reading.logits, reading.neighbourhood)

    def output(self, graph: GraphTensors) -> Reading:
        """Run the model on the whole of ``graph``."""
        states = self.encode(graph)
        memory = self.remember(states, graph)
        return Reading(self.classify(self.context(states), memory), memory)

    def _features(self, graph: GraphTensors, name: str) -> Tensor:
        # A lone modality with no name matches a lone one of any name.
        if len(graph.x) == len(self.in_channels) == 1 and (name == UNNAMED or UNNAMED in graph.x):
            (x,) = graph.x.values()
        elif name in graph.x:
            x = graph.x[name]
        else:
            raise InputError(f"The model reads modality '{name}', but the graph has only {list(graph.x)}.")
        if x.shape[1] != (width := self.in_channels[name]):
            raise InputError(
                f"Modality '{name}', utterance 0 and all others: the model takes width {width}, but the "
                f"graph has {x.shape[1]}. Use the features that the model was built for."
            )
        return x

    def encode(self, graph: GraphTensors) -> States:
        """Run each modality's LSTM."""
        packing = Packing(graph.lengths)
        results = []
        for (name, width), lstm in zip(self.in_channels.items(), self.lstms, strict=True):
            x = packing.pack(self._features(graph, name), graph.start).to(next(lstm.parameters()).dtype)
            if self.training and self.dropout.p:
                x.mul_(self.dropout(x.new_ones(graph.lengths.shape[0], width)).index_select(0, packing.node))
            results.append(lstm(x, packing))
        outputs, cells = zip(*results, strict=True)
        return States(outputs, cells, packing)

    def context(self, states: States) -> Tensor:
        """Sum up the LSTMs' outputs for each utterance, ``[N, all hidden]``."""
        if self.attentions is None:
            return torch.cat([outputs.index_select(0, states.packing.last) for outputs in states.outputs], 1)
        pairs = zip(self.attentions, states.outputs, strict=True)
        return torch.cat([attention(outputs, states.packing) for attention, outputs in pairs], 1)

    def remember(self, states: States, graph: GraphTensors) -> Tensor:
        """Return the memory after each utterance's last step."""
        raise NotImplementedError

    def classify(self, *parts: Tensor) -> Tensor:
        joined = torch.cat(parts, 1)
        return self.head(self.dropout(joined)).to(joined.dtype)
