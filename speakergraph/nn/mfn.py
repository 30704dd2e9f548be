"""The Memory Fusion Network."""

from collections.abc import Sequence

from torch import Tensor

from speakergraph.graph.tensors import GraphTensors
from speakergraph.nn.dense import perceptron
from speakergraph.nn.gated_memory import GatedMemory
from speakergraph.nn.utterance_model import States, UtteranceModel, Widths


class MFN(UtteranceModel):
    """MFN of Zadeh et al. (2018): attention over successive cell states feeds a gated memory.

    Each utterance is read at its own last step, so padding never moves the result. Arguments as
    :class:`SaGMN`.
    """

    attentive = False

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        hidden_channels: Widths | None = None,
        *,
        memory_channels: int = 128,
        head_channels: Sequence[int] = (128,),
        dropout: float = 0.0,
    ) -> None:
        super().__init__(in_channels, out_channels, hidden_channels, memory_channels, head_channels, dropout)
        self.attention = perceptron(2 * self.state_channels, 128, 2 * self.state_channels)
        self.memory = GatedMemory(2 * self.state_channels, memory_channels, proposal_channels=(128,))

    def remember(self, states: States, graph: GraphTensors) -> Tensor:
        cells = states.cell_pairs()
        return self.memory(cells * self.attention(cells).softmax(1), states.packing)
