"""Late fusion of attentive LSTMs."""

from collections.abc import Sequence

from speakergraph.graph.data import UtteranceGraph
from speakergraph.nn.utterance_model import Output, UtteranceModel, Widths


class LFLSTM(UtteranceModel):
    """An attentive LSTM for each modality and a classifier, with no memory. Arguments as :class:`SaGMN`."""

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        hidden_channels: Widths | int | None = None,
        *,
        head_channels: Sequence[int] = (128,),
        dropout: float = 0.0,
    ) -> None:
        super().__init__(in_channels, out_channels, hidden_channels, 0, head_channels, dropout)

    def output(self, data: UtteranceGraph) -> Output:
        context = self.context(self.encode(data))
        return Output(self.classify(context), context)
