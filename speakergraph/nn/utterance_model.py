"""What the six models share: an LSTM for each modality, and inference in chunks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speakergraph.errors import InputError
from speakergraph.graph.data import UtteranceGraph
from speakergraph.matmul import linear
from speakergraph.nn.chunking import Chunking
from speakergraph.nn.dense import perceptron, reset_children
from speakergraph.nn.lstm import PackedLSTM, TemporalAttention
from speakergraph.nn.packing import Packing

Widths = Mapping[str, int]
DEFAULT_HIDDEN_CHANNELS = 128


class Output(NamedTuple):
    """Logits ``[N, C]``, and the final memory ``[N, width]`` (with no memory, the attended outputs)."""

    logits: Tensor
    memory: Tensor


class States(NamedTuple):
    """Every modality's packed LSTM outputs and cell states, each ``[steps, hidden]``."""

    outputs: Sequence[Tensor]
    cells: Sequence[Tensor]
    packing: Packing

    def cell_pairs(self) -> Tensor:
        """Return the cell states of the step before and of this step, ``[steps, 2 * all hidden]``."""
        return torch.cat([*map(self.packing.previous, self.cells), *self.cells], 1)

    def projected_pairs(self, weight: Tensor) -> Tensor:
        """Return ``cell_pairs() @ weight.T``, shifting the narrow product rather than the wide states."""
        both = linear(torch.cat(list(self.cells), 1), torch.cat(weight.chunk(2, 1))).to(weight.dtype)
        before, now = both.chunk(2, 1)
        return self.packing.previous(before).add_(now)


class UtteranceModel(torch.nn.Module):
    """The base of the six models.

    Args:
        in_channels: The width of each named modality.
        out_channels: The number of logits.
        hidden_channels: The width of each modality's LSTM, or one width for all. By default 128.
        memory_channels: The width of the memory that the classifier reads beside them.
        head_channels: The classifier's hidden widths.
        dropout: The share of input features, the same for all steps of an utterance, and of the
            classifier's inputs, that training drops.
    """

    # Whether the LSTMs are read by attention over time, or at their last step.
    attentive = True

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        hidden_channels: Widths | int | None,
        memory_channels: int,
        head_channels: Sequence[int],
        dropout: float,
    ) -> None:
        super().__init__()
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

    def forward(self, data: UtteranceGraph) -> Tensor:
        """Return logits ``[N, out_channels]``, in the order of the nodes."""
        return self.output(data).logits

    def output(self, data: UtteranceGraph) -> Output:
        """Return the logits and the memory behind them."""
        states = self.encode(data)
        memory = self.remember(states, data)
        return Output(self.classify(self.context(states), memory), memory)

    def training_logits(self, data: UtteranceGraph) -> list[Tensor]:
        """Return the logits whose losses :class:`speakergraph.EmotionRecognizer` averages."""
        return [self(data)]

    def predict(self, data: UtteranceGraph, chunking: Chunking | None = None) -> Output:
        """Return what :meth:`output` gives in evaluation mode, a chunk at a time and with no gradients.

        ``data`` may stay on the CPU, or mapped from disk, wherever the model is.
        """
        chunking = chunking or Chunking()
        with chunking.evaluating(self) as device:
            return Output(
                *chunking.collect(data, lambda nodes: self.output(chunking.load(data, nodes, device)))
            )

    def encode(self, data: UtteranceGraph) -> States:
        """Run each modality's LSTM."""
        packing = Packing(data.lengths)
        results = []
        for (name, width), lstm in zip(self.in_channels.items(), self.lstms, strict=True):
            if name not in data.x:
                raise InputError(f"The model reads modality '{name}', but the graph has only {list(data.x)}.")
            if data.x[name].shape[1] != width:
                raise InputError(
                    f"Modality '{name}', utterance 0 and all others: the model takes width {width}, but the "
                    f"graph has {data.x[name].shape[1]}. Use the features that the model was built for."
                )
            x = packing.pack(data.x[name], data.start).to(next(lstm.parameters()).dtype)
            if self.training and self.dropout.p:
                x.mul_(self.dropout(x.new_ones(len(data.lengths), width)).index_select(0, packing.node))
            results.append(lstm(x, packing))
        outputs, cells = zip(*results, strict=True)
        return States(outputs, cells, packing)

    def context(self, states: States) -> Tensor:
        """Sum up the LSTMs' outputs for each utterance, ``[N, all hidden]``."""
        if self.attentions is None:
            return torch.cat([outputs[states.packing.last] for outputs in states.outputs], 1)
        pairs = zip(self.attentions, states.outputs, strict=True)
        return torch.cat([attention(outputs, states.packing) for attention, outputs in pairs], 1)

    def remember(self, states: States, data: UtteranceGraph) -> Tensor:
        """Return the memory after each utterance's last step."""
        raise NotImplementedError

    def classify(self, *parts: Tensor) -> Tensor:
        joined = torch.cat(parts, 1)
        return self.head(self.dropout(joined)).to(joined.dtype)
