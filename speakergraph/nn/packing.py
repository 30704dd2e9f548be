"""The time-major layout in which recurrences run with no padding."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from speakergraph.graph.data import first_rows, spans
from speakergraph.matmul import linear


def step_sizes(lengths: Tensor) -> Tensor:
    """Return how many utterances are still going at each step."""
    return lengths.bincount().flip(0).cumsum(0).flip(0)[1:]


# An operator, since compilers cannot follow shapes that come from values.
@torch.library.custom_op("speakergraph::packing", mutates_args=())
def _layout(lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    order, sizes = lengths.argsort(descending=True, stable=True), step_sizes(lengths)
    step, rank, first = (
        torch.repeat_interleave(sizes),
        spans(torch.zeros_like(sizes), sizes),
        first_rows(sizes),
    )
    return order[rank], step, first[(step - 1).clamp_min(0)] + rank, first[lengths - 1] + order.argsort()


@_layout.register_fake
def _(lengths: Tensor) -> tuple[Tensor, ...]:
    rows = torch.library.get_ctx().new_dynamic_size(min=1)
    return *(lengths.new_empty(rows) for _ in range(3)), torch.empty_like(lengths)


class Packing:
    """Rows for step 0 of every utterance, longest first, then step 1 of those still going, and so on.

    Args:
        lengths: Steps of each utterance, at least 1, ``[N]``.

    Attributes:
        node: The utterance of each row, ``[steps]``.
        step: The step of each row, ``[steps]``.
        before: The row one step before each row, or at step 0 itself, ``[steps]``.
        last: Each utterance's last row, ``[N]``.
    """

    def __init__(self, lengths: Tensor) -> None:
        self.lengths = lengths
        self.node, self.step, self.before, self.last = _layout(lengths)

    def pack(self, values: Tensor, start: Tensor) -> Tensor:
        """Gather the rows of ``values``, in which each utterance's steps run on from ``start``."""
        return values.index_select(0, start[self.node] + self.step)

    def unpack(self, values: Tensor) -> Tensor:
        """Lay packed rows end to end, utterance by utterance."""
        return torch.empty_like(values).index_copy(0, first_rows(self.lengths)[self.node] + self.step, values)

    def previous(self, values: Tensor) -> Tensor:
        """Return the row one step before each row, with zeros before step 0."""
        return values.index_select(0, self.before).mul_((self.step > 0).to(values)[:, None])

    def sum(self, values: Tensor) -> Tensor:
        """Sum each utterance's rows, ``[N, width]``."""
        return values.new_zeros(self.lengths.shape[0], values.shape[1]).index_add_(0, self.node, values)


class Steps(NamedTuple):
    """Packed vectors, in parts that lie side by side.

    If ``paired``, each vector stands for the step before it followed by itself, as in Eq. 2. The parts are
    never joined nor the pairs formed, since it is cheaper to do that to their narrow product or their mean.
    """

    parts: Sequence[Tensor]
    packing: Packing
    paired: bool = False

    def times(self, weight: Tensor) -> Tensor:
        """Return the vectors times ``weight.T``, packed."""
        weight = torch.cat(weight.chunk(2, 1)) if self.paired else weight
        blocks = weight.split([part.shape[1] for part in self.parts], 1)
        product = reduce(torch.add, map(linear, self.parts, blocks)).to(weight.dtype)
        if not self.paired:
            return product
        before, now = product.chunk(2, 1)
        return self.packing.previous(before).add_(now)

    def mean(self) -> Tensor:
        """Return each utterance's mean vector."""
        total = torch.cat([self.packing.sum(part) for part in self.parts], 1)
        if self.paired:
            last = torch.cat([part.index_select(0, self.packing.last) for part in self.parts], 1)
            total = torch.cat([total - last, total], 1)
        return total / self.packing.lengths[:, None]
