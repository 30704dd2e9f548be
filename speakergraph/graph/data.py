"""The PyG data object: one node per utterance, each with a sequence of steps."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

# Tensors that mean nothing in another graph.
LAYOUT = {"start", "lengths", "n_id", "batch", "ptr", "support", "edge_index", "edge_weight"}


def first_rows(lengths: Tensor) -> Tensor:
    """Return where each of several runs begins when they are laid end to end."""
    return lengths.cumsum(0) - lengths


def spans(start: Tensor, lengths: Tensor) -> Tensor:
    """Return ``arange(start[i], start[i] + lengths[i])`` for every ``i``, concatenated."""
    shift = (start - first_rows(lengths)).repeat_interleave(lengths)
    return shift + torch.arange(len(shift), device=shift.device)


class UtteranceGraph(Data):
    """Utterances and who listens to whom. Build one with :func:`speakergraph.utterance_graph`.

    Attributes:
        x: For each modality, the steps of all utterances, ``[steps, width]``, with no padding.
        start: The row of ``x`` where each utterance begins, ``[N]``.
        lengths: Each utterance's number of steps, ``[N]``.
        fingerprint: A number worked out from each utterance's features, which settles ties, ``[N]``.
        edge_index: ``[2, E]``: the neighbour, then the utterance that listens to it. No self-loops.
        edge_weight: Cosine similarities, scaled to sum to 1 for each listener, ``[E]``.
        support: Each listener's sum of similarities before that scaling, ``[N]``.
        speaker: Optional speaker numbers, ``[N]``.
        embedding: Optional unit voice embeddings, the speaker's mean where speakers are known, ``[N, d]``.
        y: Optional labels, ``[N]`` or ``[N, C]``.
    """

    # PyG decides how to batch a value from its key, and here a modality may have any name, even "face".
    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return -1 if value is self.edge_index else 0

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if value is self.start:
            return len(next(iter(self.x.values())))
        if value is self.get("speaker"):
            return int(value.max()) + 1
        return self.num_nodes if value is self.edge_index else 0

    @property
    def similarity(self) -> Tensor:
        """Each edge's cosine similarity, ``[E]``."""
        return self.edge_weight * self.support[self.edge_index[1]]

    def set_edges(self, edge_index: Tensor, similarity: Tensor) -> "UtteranceGraph":
        """Replace the edges, given their positive similarities, and return this graph."""
        self.edge_index = edge_index
        self.support = similarity.new_zeros(len(self.lengths)).index_add_(0, edge_index[1], similarity)
        self.edge_weight = similarity / self.support.clamp_min(1e-30)[edge_index[1]]
        return self

    def take(self, nodes: Tensor) -> "UtteranceGraph":
        """Copy ``nodes`` and their steps into a small graph with no edges. Its ``n_id`` is ``nodes``."""
        lengths = self.lengths[nodes]
        rows = spans(self.start[nodes], lengths)
        return UtteranceGraph(
            x={name: steps.index_select(0, rows) for name, steps in self.x.items()},
            start=first_rows(lengths),
            lengths=lengths,
            n_id=nodes,
            num_nodes=len(nodes),
            **{
                key: value[nodes]
                for key, value in self.items()
                if key not in LAYOUT and isinstance(value, Tensor) and value.shape[:1] == self.lengths.shape
            },
        )


def chunks_by_length(lengths: Tensor, max_steps: int) -> Iterator[Tensor]:
    """Yield the nodes, longest first, in chunks that would hold ``max_steps`` even if padded.

    An utterance longer than that is a chunk by itself.
    """
    ordered, order = lengths.sort(descending=True, stable=True)
    done = 0
    while done < len(order):
        size = max(1, max_steps // int(ordered[done]))
        yield order[done : done + size]
        done += size
