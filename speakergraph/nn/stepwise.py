"""The paper's Eq. 2, in which A mixes the utterances at every step, for each form of the adjacency.

At step t a neighbour contributes its own step t, or its last step if it has ended. Every form returns the
product over the other utterances and A's diagonal apart.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import coalesce

from speakergraph.graph.data import chunks_by_length, first_rows, spans
from speakergraph.matmul import linear
from speakergraph.nn.adjacency import Adjacency, DenseAdjacency, DotAdjacency, SparseAdjacency, csr
from speakergraph.nn.packing import Packing

PADDED_STEPS_PER_CHUNK = 1 << 14


class SparseSteps:
    """An utterance and its neighbours share a weight of 1 in proportion to similarity.

    Args:
        adjacency: The graph.
        messages: ``c W`` for every step, utterance after utterance, ``[steps, width]``.
    """

    def __init__(self, adjacency: SparseAdjacency, messages: Tensor) -> None:
        self.adjacency, self.messages, self.lengths = adjacency, messages, adjacency.lengths
        self.start = first_rows(self.lengths)
        # In order of listener and then neighbour, with no repeats, as a CSR matrix needs its columns.
        (self.neighbours, self.listeners), self.similarity = coalesce(
            adjacency.edge_index, adjacency.similarity, len(self.lengths), sort_by_row=False
        )
        self.degree = self.listeners.bincount(minlength=len(self.lengths))
        self.first_edge = first_rows(self.degree)
        self.total = messages.new_ones(len(self.lengths)).index_add_(0, self.listeners, self.similarity)

    def mix(self, nodes: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """Return A's rows for ``nodes`` times the messages, packed, and A's diagonal ``[steps, 1]``."""
        degree = self.degree[nodes]
        edges = spans(self.first_edge[nodes], degree)
        heard = self.neighbours[edges]
        weights = self.similarity[edges] / self.total[self.listeners[edges]]
        first, last = self.start[heard], self.start[heard] + self.lengths[heard] - 1
        # One row of a sparse matrix for each step of each listener.
        counts = degree[packing.node]
        entries = spans(first_rows(degree)[packing.node], counts)
        columns = first.index_select(0, entries).add_(packing.step.repeat_interleave(counts))
        columns.clamp_max_(last.index_select(0, entries))
        matrix = csr(counts, columns, weights.index_select(0, entries), len(self.messages))
        return self.adjacency.propagate(self.messages, matrix), 1 / self.total[nodes[packing.node], None]


class DenseSteps:
    """Every edge, weighted as in :class:`SparseSteps`. Each speaker's messages are summed first."""

    def __init__(self, adjacency: DenseAdjacency, messages: Tensor) -> None:
        self.adjacency, self.messages, self.lengths = adjacency, messages, adjacency.lengths
        self.start, device = first_rows(self.lengths), messages.device
        # [sources, longest utterance, width]: all that any listener needs of the messages.
        self.summary = messages.new_zeros(self._source_count(), int(self.lengths.max()), messages.shape[1])
        for nodes in chunks_by_length(self.lengths, PADDED_STEPS_PER_CHUNK):
            steps = torch.arange(int(self.lengths[nodes[0]]), device=device)
            held = self.start[nodes, None] + steps.minimum(self.lengths[nodes, None] - 1)
            sources, sums = self._summarise(
                nodes, messages.index_select(0, held.flatten()).view(len(nodes), -1)
            )
            sums = sums.view(len(sources), len(steps), -1)
            self.summary[:, : len(steps)].index_add_(0, sources, sums)
            later = self.summary[:, len(steps) :]
            later.index_add_(0, sources, sums[:, -1:].expand(-1, later.shape[1], -1))

    def _source_count(self) -> int:
        return len(self.adjacency.sizes)

    def _summarise(self, nodes: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        """Return which sources ``nodes`` add to, and what they add."""
        return self.adjacency.speaker[nodes], held

    def _rows(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights of ``nodes`` on the sources, themselves included, and on themselves."""
        similarity = self.adjacency.similarity(self.adjacency.speaker[nodes])
        share = 1 / (similarity @ self.adjacency.sizes).to(similarity)
        return similarity.mul_(share[:, None]), share

    def mix(self, nodes: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """Return A's rows for ``nodes`` times the messages, packed, and A's diagonal ``[steps, 1]``."""
        weights, diagonal = self._rows(nodes)
        steps = int(packing.lengths.max())
        padded = linear(weights, self.summary[:, :steps].flatten(1).T).view(len(nodes) * steps, -1)
        self_weight = diagonal[packing.node, None]
        own = packing.pack(self.messages, self.start[nodes])
        return padded.index_select(0, packing.node * steps + packing.step) - self_weight * own, self_weight


class DotSteps(DenseSteps):
    """``A = E E^T`` over the node count. With no embeddings, E is one-hot by speaker."""

    def _factor(self, nodes: Tensor) -> Tensor:
        """Rows of E, in a block of columns of their own for each graph of a PyG batch."""
        graph, embedding = self.adjacency.graph, self.adjacency.embedding
        if embedding is None:
            return self.adjacency.similarity(self.adjacency.speaker[nodes])
        graphs = functional.one_hot(graph[nodes], int(graph.max()) + 1)
        return (graphs[:, :, None] * embedding[nodes, None]).flatten(1)

    def _source_count(self) -> int:
        return self._factor(self.adjacency.member[:1]).shape[1]

    def _summarise(self, nodes: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        if self.adjacency.embedding is None:
            return super()._summarise(nodes, held)
        sums = linear(self._factor(nodes).T, held.T).to(held)
        return torch.arange(len(sums), device=sums.device), sums

    def _rows(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        factor, graph = self._factor(nodes), self.adjacency.graph
        share = 1 / graph.bincount()[graph[nodes]].to(factor)
        return factor * share[:, None], share * factor.square().sum(1)


def stepwise(adjacency: Adjacency, messages: Tensor) -> SparseSteps | DenseSteps:
    if isinstance(adjacency, SparseAdjacency):
        return SparseSteps(adjacency, messages)
    return (DotSteps if isinstance(adjacency, DotAdjacency) else DenseSteps)(adjacency, messages)
