"""How inference walks a large graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from speakergraph.graph.data import UtteranceGraph, chunks_by_length
from speakergraph.graph.tensors import GraphTensors, graph_tensors

VALUES_PER_EXCHANGE = 1 << 24


@dataclass(frozen=True)
class Chunking:
    """Settings of a model's ``predict``. None of them changes its result.

    Args:
        max_steps: Steps worked on at once, which bounds the working memory.
        transform: Applied to each chunk once it is on the model's device, to normalise it for example.
        allocate: Returns a float32 CPU tensor of zeros, given its shape, for SaGMN's one message per step
            of the whole graph. Give one that maps a file if they would not fit in memory.
        distributed: Whether the processes of ``torch.distributed`` share the chunks. All get the result.
    """

    max_steps: int = 8192
    transform: Callable[[UtteranceGraph], UtteranceGraph] | None = None
    allocate: Callable[[tuple[int, int]], Tensor] | None = None
    distributed: bool = False

    @contextmanager
    def evaluating(self, model: torch.nn.Module) -> Iterator[torch.device]:
        """Hold ``model`` in evaluation mode with no gradients, and yield its device."""
        was_training = model.training
        try:
            with torch.no_grad():
                yield next(model.eval().parameters()).device
        finally:
            model.train(was_training)

    def load(self, data: UtteranceGraph, nodes: Tensor, device: torch.device) -> GraphTensors:
        chunk = data.take(nodes).to(device)
        return graph_tensors(chunk if self.transform is None else self.transform(chunk))

    def collect(self, data: UtteranceGraph, work: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
        """Call ``work`` on the nodes of each chunk, and return each of its results for all nodes."""
        chunks = list(chunks_by_length(data.lengths, self.max_steps))
        if self._is_shared(data):
            chunks = chunks[torch.distributed.get_rank() :: torch.distributed.get_world_size()]
        results: list[Tensor] = []
        for nodes in chunks:
            parts = work(nodes)
            results = results or [part.new_zeros(len(data.lengths), *part.shape[1:]) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[nodes] = part
        return [self.merged(data, result) for result in results]

    def merged(self, data: UtteranceGraph, partial: Tensor) -> Tensor:
        """Fill in, in place, the rows of ``partial`` that other processes worked out."""
        if self._is_shared(data):
            for piece in partial.view(-1).split(VALUES_PER_EXCHANGE):
                torch.distributed.all_reduce(piece)
        return partial

    def _is_shared(self, data: UtteranceGraph) -> bool:
        """Whether there is a chunk for every process; if not, each does all the work."""
        chunks = chunks_by_length(data.lengths, self.max_steps)
        return self.distributed and len(list(chunks)) >= torch.distributed.get_world_size()
