"""Three forms of the adjacency matrix, which say who hears whom and sum what they hear.

Each tells a listener's own speaker from strangers. With no speaker ids, every neighbour counts as the same
speaker. A listener's weights are scaled so that the largest is 1, which makes their sum a count.
"""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn import GCNConv
from torch_geometric.utils import coalesce

from speakergraph.graph.tensors import GraphTensors
from speakergraph.matmul import linear

# Above this, a copy of the message for each edge costs more than sorting the edges into a matrix.
MOST_GATHERED_EDGES = 1 << 13
SIMILARITIES_PER_BLOCK = 1 << 22


def csr(counts: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")
        pointers = functional.pad(counts.cumsum(0), (1, 0))
        return torch.sparse_csr_tensor(pointers, columns, values, (len(counts), width))


class SparseAdjacency:
    """The graph's own edges, passed along by ``conv``. Self-loops are ignored: the root term is one."""

    def __init__(self, graph: GraphTensors, conv: GCNConv) -> None:
        like = conv.lin.weight
        self.conv, self.lengths = conv, graph.lengths.to(like.device)
        self.edge_index = graph.edge_index.to(like.device)
        neighbours, listeners = self.edge_index[0], self.edge_index[1]
        self.similarity = graph.similarity.to(like) * (neighbours != listeners)
        zeros = like.new_zeros(self.lengths.shape[0])
        largest = zeros.scatter_reduce(0, listeners, self.similarity, "amax")
        weights = self.similarity / torch.where(largest > 0, largest, 1)[listeners]
        self.strangers = None
        if graph.speaker is not None:
            speaker = graph.speaker.to(like.device)
            is_own = speaker[neighbours] == speaker[listeners]
            total = 1 + zeros.index_add(0, listeners, weights)
            self.strangers = self._edges(weights * ~is_own / total[listeners])
            weights = weights * is_own
        self.own = self._edges(weights)

    def _edges(self, weights: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the ``edge_index`` and ``edge_weight`` for ``conv``."""
        needs_edges = torch.compiler.is_compiling() or self.conv.explain or weights.requires_grad
        if needs_edges or len(weights) <= MOST_GATHERED_EDGES or weights.element_size() < 4:
            return self.edge_index, weights
        count, kept = len(self.lengths), weights.nonzero()[:, 0]
        (neighbours, listeners), weights = coalesce(
            self.edge_index[:, kept], weights[kept], count, sort_by_row=False
        )
        return csr(listeners.bincount(minlength=count), neighbours, weights, count), None

    def propagate(self, values: Tensor, edges: Tensor, weights: Tensor | None = None) -> Tensor:
        with torch.autocast(values.device.type, enabled=False):
            return self.conv.propagate(edges, x=values, edge_weight=weights)

    def sum_over_speaker(self, values: Tensor) -> Tensor:
        """Sum ``values [N, width]`` over the neighbours of each node's own speaker."""
        return self.propagate(values, *self.own)

    def convolve(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return ``x W`` summed over the own speaker, and the strangers' share of its mean over everyone."""
        with torch.autocast(x.device.type, enabled=False):
            return self.conv(x, *self.own), 0.0 if self.strangers is None else self.conv(x, *self.strangers)


class DenseAdjacency:
    """Every edge, weighted as in :class:`SparseAdjacency`.

    A speaker's utterances have equal columns in A, so their values are summed first and the product runs
    over speakers. With no speaker ids that is the full N x N product.
    """

    def __init__(self, graph: GraphTensors, conv: GCNConv) -> None:
        like = conv.lin.weight
        self.conv, self.lengths = conv, graph.lengths.to(like.device)
        everyone = torch.arange(len(self.lengths), device=like.device)
        self.graph = torch.zeros_like(everyone) if graph.batch is None else graph.batch.to(like.device)
        self.has_ids = graph.speaker is not None
        ids = everyone if graph.speaker is None else graph.speaker.to(like.device)
        self.speaker = (ids * (self.graph.max() + 1) + self.graph).unique(return_inverse=True)[1]
        self.sizes = self.speaker.bincount().to(like)
        self.member = torch.empty_like(everyone[: len(self.sizes)]).scatter_(0, self.speaker, everyone)
        self.embedding = None if graph.embedding is None else graph.embedding.detach().to(like)
        self.voices = None
        if self.embedding is not None:
            self.voices = functional.normalize(self._by_speaker(self.embedding), dim=1)

    def similarity(self, speakers: Tensor) -> Tensor:
        """The similarity of ``speakers`` to every speaker."""
        if self.voices is None:
            return self.sizes.new_zeros(len(speakers), len(self.sizes)).scatter_(1, speakers[:, None], 1)
        similarity, graph = linear(self.voices[speakers], self.voices).to(self.sizes), self.graph[self.member]
        return similarity.clamp_(0, 1).mul_(graph[speakers, None] == graph).scatter_(1, speakers[:, None], 1)

    def _by_speaker(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.sizes), values.shape[1]).index_add(0, self.speaker, values)

    def _weights(self) -> Iterator[Tensor]:
        """Yield the weights of speakers on other speakers, a block of rows at a time."""
        everyone = torch.arange(len(self.sizes), device=self.sizes.device)
        for speakers in everyone.split(max(256, SIMILARITIES_PER_BLOCK // len(everyone))):
            weights = self.similarity(speakers).scatter_(1, speakers[:, None], 0)
            largest = torch.where(self.sizes[speakers] > 1, 1, weights.amax(1))
            yield weights.div_(torch.where(largest > 0, largest, 1)[:, None])

    def _sum_over_others(self, values: Tensor) -> Tensor:
        sums = self._by_speaker(values).T.contiguous()
        return torch.cat([linear(weights, sums) for weights in self._weights()]).to(values)[self.speaker]

    def _strangers(self, values: Tensor) -> Tensor:
        sums = self._sum_over_others(functional.pad(values, (0, 1), value=1))
        return sums[:, :-1] / (sums[:, -1:] + self.sizes[self.speaker, None])

    def sum_over_speaker(self, values: Tensor) -> Tensor:
        return (
            self._by_speaker(values)[self.speaker] - values if self.has_ids else self._sum_over_others(values)
        )

    def convolve(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        values = self.conv.lin(x).to(x)
        has_strangers = self.has_ids and self.embedding is not None
        return self.sum_over_speaker(values), self._strangers(values) if has_strangers else 0.0


class DotAdjacency(DenseAdjacency):
    """The paper's ``A = E E^T``, divided by the node count. It has low rank, so it never needs N x N.

    It links everyone, some with negative weights, so only ids can say who is the same speaker.
    """

    def sum_over_speaker(self, values: Tensor) -> Tensor:
        return self._by_speaker(values)[self.speaker] - values

    def convolve(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        values = self.conv.lin(x).to(x)
        own = self.sum_over_speaker(values)
        if self.embedding is None:
            return own, 0.0
        heard = torch.zeros_like(values)
        for nodes in self.graph.argsort().split(self.graph.bincount().tolist()):
            voices = self.embedding[nodes]
            heard[nodes] = (voices @ (voices.T @ values[nodes])).to(heard)
        return own, (heard - own - values) / self.graph.bincount()[self.graph, None]


Adjacency = SparseAdjacency | DenseAdjacency
ADJACENCIES: dict[str, type[Adjacency]] = {
    "sparse": SparseAdjacency,
    "dense": DenseAdjacency,
    "dot": DotAdjacency,
}
