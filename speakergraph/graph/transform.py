"""The speaker graph as a PyG transform."""

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from speakergraph.graph.build import connect_voices, unconnected_graph
from speakergraph.graph.data import UtteranceGraph
from speakergraph.graph.tensors import graph_tensors


class SpeakerGraph(BaseTransform):
    """Gives a ``Data`` the edges of :func:`utterance_graph`, from its ``speaker``, ``embedding`` or both.

    It replaces ``edge_index`` and ``edge_weight``, and drops ``edge_attr``. The graphs of a batch stay apart.

    Args:
        k: How many utterances each one listens to.
        between_speakers: Whether other speakers make up what a speaker's own utterances lack of ``k``.

    Example:
        >>> data = Data(x=torch.randn(3, 4), speaker=["ann", "bo", "ann"])
        >>> SpeakerGraph(k=16)(data).edge_index.tolist()
        [[2, 0], [0, 2]]
    """

    def __init__(self, k: int = 16, between_speakers: bool = True) -> None:
        self.k, self.between_speakers = k, between_speakers

    def forward(self, data: Data) -> Data:
        data.edge_index = data.edge_weight = data.edge_attr = data.support = None
        given = graph_tensors(data)
        x = {name: steps.cpu() for name, steps in given.x.items()}
        nodes = unconnected_graph(x, given.start.cpu(), given.lengths.cpu())
        nodes.batch = None if given.batch is None else given.batch.cpu()
        linked = connect_voices(nodes, given.speaker, given.embedding, self.k, self.between_speakers)
        edges = linked.edge_index.to(given.lengths.device), linked.similarity.to(given.lengths.device)
        if isinstance(data, UtteranceGraph):
            return data.set_edges(*edges)
        data.edge_index, data.edge_weight = edges
        if not isinstance(data.x, Tensor) or len(data.x) != len(given.lengths):
            data.num_nodes = len(given.lengths)
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(k={self.k})"
