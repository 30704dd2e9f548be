"""The time-major layout in which recurrences run with no padding."""

from collections.abc import Iterator
from itertools import accumulate

import torch
from torch import Tensor

from speakergraph.graph.data import first_rows, spans

# Thousands of live views would set off Python's full garbage collection, which takes longer than the loop.
STEPS_VIEWED_AT_ONCE = 64


def by_step(sizes: list[int], *packed: Tensor, last_first: bool = False) -> Iterator[tuple[Tensor, ...]]:
    """Yield, for each step of a packing with these ``sizes``, a view of its rows in each tensor."""
    order = slice(None, None, -1 if last_first else 1)
    first_row = [0, *accumulate(sizes)]
    for step in range(0, len(sizes), STEPS_VIEWED_AT_ONCE)[order]:
        block = sizes[step : step + STEPS_VIEWED_AT_ONCE]
        rows = slice(first_row[step], first_row[step + len(block)])
        yield from zip(*(values[rows].split_with_sizes(block)[order] for values in packed), strict=True)


class Packing:
    """Rows for step 0 of every utterance, longest first, then step 1 of those still going, and so on.

    Args:
        lengths: Steps of each utterance, at least 1, ``[N]``.

    Attributes:
        sizes: How many utterances are still going at each step.
        node: The utterance of each row, ``[steps]``.
        step: The step of each row, ``[steps]``.
        last: Each utterance's last row, ``[N]``.
    """

    def __init__(self, lengths: Tensor) -> None:
        self.lengths = lengths
        order = lengths.argsort(descending=True, stable=True)
        sizes = lengths.bincount().flip(0).cumsum(0).flip(0)[1:]
        self.sizes: list[int] = sizes.tolist()
        self.step = torch.repeat_interleave(sizes)
        rank = spans(torch.zeros_like(sizes), sizes)
        self.node = order[rank]
        self._first_row, self._rank_of_node = first_rows(sizes), order.argsort()
        self.last = self.row(torch.arange(len(lengths), device=lengths.device), lengths - 1)
        self._earlier = self._first_row[self.step[len(lengths) :] - 1] + rank[len(lengths) :]

    def row(self, node: Tensor, step: Tensor) -> Tensor:
        """Return the row that holds each ``step`` of each ``node``."""
        return self._first_row[step] + self._rank_of_node[node]

    def pack(self, values: Tensor, start: Tensor) -> Tensor:
        """Gather the rows of ``values``, in which each utterance's steps run on from ``start``."""
        return values.index_select(0, start[self.node] + self.step)

    def unpack(self, values: Tensor) -> Tensor:
        """Lay packed rows end to end, utterance by utterance."""
        node = torch.repeat_interleave(self.lengths)
        return values.index_select(0, self.row(node, spans(torch.zeros_like(self.lengths), self.lengths)))

    def earlier(self, values: Tensor) -> Tensor:
        """Return the row one step before each row past step 0, ``[steps - N, width]``."""
        return values.index_select(0, self._earlier)

    def previous(self, values: Tensor) -> Tensor:
        """Return the row one step before each row, with zeros before step 0."""
        return torch.cat([values.new_zeros(len(self.lengths), values.shape[1]), self.earlier(values)])
