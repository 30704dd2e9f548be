"""Three forms of the adjacency matrix A in Eq. 2, applied to all steps at once.

At step t a neighbour contributes its own step t, or its last step if it has ended. Every form returns the
product over the other utterances and A's diagonal apart.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import coalesce

from speakergraph.graph.data import UtteranceGraph, chunks_by_length, first_rows, spans
from speakergraph.matmul import linear
from speakergraph.nn.packing import Packing

Propagate = Callable[[Tensor, Tensor], Tensor]
PADDED_STEPS_PER_CHUNK = 1 << 14


def _csr(counts: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")
        pointers = functional.pad(counts.cumsum(0), (1, 0))
        return torch.sparse_csr_tensor(pointers, columns, values, (len(counts), width))


class SparseAdjacency:
    """The kNN edges. An utterance and its neighbours share a weight of 1 in proportion to similarity.

    Args:
        data: The graph.
        messages: ``c W`` for every step, utterance after utterance, ``[steps, width]``.
        propagate: Multiplies a sparse matrix and ``messages``.
    """

    def __init__(self, data: UtteranceGraph, messages: Tensor, propagate: Propagate) -> None:
        device = messages.device
        self.messages, self.propagate = messages, propagate
        self.lengths = data.lengths.to(device)
        self.start = first_rows(self.lengths)
        # In order of listener and then neighbour, with no repeats, as a CSR matrix needs its columns.
        (self.neighbours, self.listeners), similarity = coalesce(
            data.edge_index.to(device), data.similarity.to(messages), len(self.lengths), sort_by_row=False
        )
        self.degree = self.listeners.bincount(minlength=len(self.lengths))
        self.first_edge = first_rows(self.degree)
        self.total = 1 + similarity.new_zeros(len(self.lengths)).index_add_(0, self.listeners, similarity)
        self.similarity = similarity
        self.speaker = data.speaker.to(device) if "speaker" in data else None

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
        matrix = _csr(counts, columns, weights.index_select(0, entries), len(self.messages))
        return self.propagate(matrix, self.messages), 1 / self.total[nodes[packing.node], None]

    def sum_over_speaker(self, values: Tensor) -> Tensor:
        """Sum ``values [N, width]`` over the neighbours of each node's own speaker, by similarity."""
        weights = self.similarity
        if self.speaker is not None:
            weights = weights * (self.speaker[self.neighbours] == self.speaker[self.listeners])
        return functional.embedding_bag(
            self.neighbours, values, self.first_edge, mode="sum", per_sample_weights=weights
        )


class DenseAdjacency:
    """Every edge, weighted as in :class:`SparseAdjacency`.

    A speaker's utterances have equal columns in A, so their messages are summed first and the product runs
    over speakers. With no speaker ids that is the full N x N product.
    """

    def __init__(self, data: UtteranceGraph, messages: Tensor, propagate: Propagate) -> None:
        device = messages.device
        self.messages, self.lengths = messages, data.lengths.to(device)
        self.start = first_rows(self.lengths)
        everyone = torch.arange(len(self.lengths), device=device)
        self.has_ids = "speaker" in data
        self.speaker = data.speaker.to(device).unique(return_inverse=True)[1] if self.has_ids else everyone
        self.sizes = self.speaker.bincount().to(messages)
        self.member = torch.empty_like(everyone[: len(self.sizes)]).scatter_(0, self.speaker, everyone)
        self.graph = torch.zeros_like(everyone) if data.batch is None else data.batch.to(device)
        self.embedding = data.embedding.to(messages) if "embedding" in data else None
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
        return len(self.sizes)

    def _summarise(self, nodes: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        """Return which sources ``nodes`` add to, and what they add."""
        return self.speaker[nodes], held

    def _similarity(self, nodes: Tensor) -> Tensor:
        """The similarity of ``nodes`` to every speaker, ``[nodes, speakers]``."""
        own = self.speaker[nodes, None]
        if self.embedding is None:
            return self.messages.new_zeros(len(nodes), len(self.sizes)).scatter_(1, own, 1)
        similarity = linear(self.embedding[nodes], self.embedding[self.member]).to(self.messages).clamp_(0, 1)
        return similarity.mul_(self.graph[nodes, None] == self.graph[self.member]).scatter_(1, own, 1)

    def _rows(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights of ``nodes`` on the sources, themselves included, and on themselves."""
        similarity = self._similarity(nodes)
        share = 1 / (similarity @ self.sizes).to(similarity)
        return similarity.mul_(share[:, None]), share

    def mix(self, nodes: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """Return A's rows for ``nodes`` times the messages, packed, and A's diagonal ``[steps, 1]``."""
        weights, diagonal = self._rows(nodes)
        steps = len(packing.sizes)
        padded = linear(weights, self.summary[:, :steps].flatten(1).T).view(len(nodes) * steps, -1)
        self_weight = diagonal[packing.node, None]
        own = packing.pack(self.messages, self.start[nodes])
        return padded.index_select(0, packing.node * steps + packing.step) - self_weight * own, self_weight

    def sum_over_speaker(self, values: Tensor) -> Tensor:
        """Sum ``values [N, width]`` over the rest of each node's speaker; with no ids, by similarity."""
        if self.has_ids:
            sums = values.new_zeros(len(self.sizes), values.shape[1]).index_add(0, self.speaker, values)
            return sums[self.speaker] - values
        return torch.cat([self._similarity(nodes) @ values for nodes in self.speaker.split(1024)]) - values


class DotAdjacency(DenseAdjacency):
    """The paper's ``A = E E^T``, divided by the node count. It has low rank, so it never needs N x N.

    With no embeddings, E is one-hot by speaker.
    """

    def _factor(self, nodes: Tensor) -> Tensor:
        """Rows of E, in a block of columns of their own for each graph of a PyG batch."""
        assert self.embedding is not None
        graphs = functional.one_hot(self.graph[nodes], int(self.graph.max()) + 1)
        return (graphs[:, :, None] * self.embedding[nodes, None]).flatten(1)

    def _source_count(self) -> int:
        return len(self.sizes) if self.embedding is None else self._factor(self.member[:1]).shape[1]

    def _summarise(self, nodes: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        if self.embedding is None:
            return super()._summarise(nodes, held)
        sums = linear(self._factor(nodes).T, held.T).to(held)
        return torch.arange(len(sums), device=sums.device), sums

    def _rows(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        factor = self._similarity(nodes) if self.embedding is None else self._factor(nodes)
        share = 1 / self.graph.bincount()[self.graph[nodes]].to(factor)
        return factor * share[:, None], share * factor.square().sum(1)


Adjacency = SparseAdjacency | DenseAdjacency
ADJACENCIES: dict[str, type[Adjacency]] = {
    "sparse": SparseAdjacency,
    "dense": DenseAdjacency,
    "dot": DotAdjacency,
}
