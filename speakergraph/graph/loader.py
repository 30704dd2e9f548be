"""Training batches made of neighbours."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from speakergraph.errors import InputError
from speakergraph.graph.data import UtteranceGraph
from speakergraph.graph.tensors import as_utterance_graph

NEIGHBOURHOODS_PER_BATCH = 4


class GraphLoader:
    """Batches of several neighbourhoods, each an utterance with some of those that it listens to.

    Every utterance comes once an epoch. A batch keeps the edges among its own nodes, and its ``n_id`` gives
    their rows in ``data``. Edges that leave the batch are cut, so use the model's ``predict`` for results
    that do not depend on the batches.

    Args:
        data: The graph, on any device: any ``Data`` that the models take.
        batch_size: Utterances per batch.
        shuffle: Whether to draw new neighbourhoods each epoch.
        generator: The source of that randomness; by default torch's.
    """

    def __init__(
        self,
        data: Data,
        batch_size: int = 64,
        shuffle: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        if batch_size < 1:
            raise InputError(f"batch_size must be 1 or more, but got {batch_size}.")
        data = as_utterance_graph(data)
        self.data, self.batch_size, self.shuffle, self.generator = data, batch_size, shuffle, generator
        listeners, by_listener = data.edge_index[1].sort(stable=True)
        self._neighbours = data.edge_index[0, by_listener].cpu().numpy()
        self._similarity = data.similarity[by_listener]
        self._first_edge = np.searchsorted(listeners.cpu().numpy(), np.arange(len(data.lengths) + 1))

    def __len__(self) -> int:
        return math.ceil(len(self.data.lengths) / self.batch_size)

    def __iter__(self) -> Iterator[UtteranceGraph]:
        return map(self.batch, self.plan())

    def plan(self) -> tuple[Tensor, ...]:
        """Draw one epoch: the nodes of each batch."""
        count = len(self.data.lengths)
        seeds = torch.randperm(count, generator=self.generator).tolist() if self.shuffle else range(count)
        most = max(2, self.batch_size // NEIGHBOURHOODS_PER_BATCH)
        waiting = np.ones(count, dtype=bool)
        neighbourhoods = []
        for seed in seeds:
            if waiting[seed]:
                waiting[seed] = False
                heard = self._neighbours[self._first_edge[seed] : self._first_edge[seed + 1]]
                heard = heard[waiting[heard]][: most - 1]
                waiting[heard] = False
                neighbourhoods.append([seed, *dict.fromkeys(heard.tolist())])
        if self.shuffle:
            # Late neighbourhoods are the small ones; without this they would fill the last batches.
            mixed = torch.randperm(len(neighbourhoods), generator=self.generator).tolist()
            neighbourhoods = [neighbourhoods[at] for at in mixed]
        return torch.tensor([node for nodes in neighbourhoods for node in nodes]).split(self.batch_size)

    def batch(self, nodes: Tensor) -> UtteranceGraph:
        """Copy ``nodes`` with the edges among them."""
        members = nodes.numpy()
        first, counts = self._first_edge[members], self._first_edge[members + 1] - self._first_edge[members]
        edges = np.repeat(first - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        by_row, heard = members.argsort(), self._neighbours[edges]
        places = by_row[np.searchsorted(members, heard, sorter=by_row).clip(max=len(members) - 1)]
        inside = members[places] == heard
        edge_index = np.stack([places[inside], np.repeat(np.arange(len(members)), counts)[inside]])
        device = self._similarity.device
        return self.data.take(nodes.to(device)).set_edges(
            torch.from_numpy(edge_index).to(device),
            self._similarity[torch.from_numpy(edges[inside]).to(device)],
        )
