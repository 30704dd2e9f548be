"""Late fusion of attentive LSTMs."""

from collections.abc import Sequence

from speakergraph.graph.tensors import GraphTensors
from speakergraph.nn.utterance_model import Reading, UtteranceModel, Widths


class LFLSTM(UtteranceModel):
    """An attentive LSTM for each modality and a classifier, with no memory. Arguments as :class:`SaGMN`."""

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        hidden_channels: Widths | None = None,
        *,
        head_channels: Sequence[int] = (128,),
        dropout: float = 0.0,
    ) -> None:
        super().__init__(in_channels, out_channels, hidden_channels, 0, head_channels, dropout)

    def output(self, graph: GraphTensors) -> Reading:
        context = self.context(self.encode(graph))
        return Reading(self.classify(context), context)
