"""Feature scaling fitted on train."""

from collections.abc import Mapping

import torch
from torch import Tensor

from speakergraph.graph.data import UtteranceGraph, spans

VALUES_PER_BLOCK = 1 << 20
# A column that barely moved in training must not swamp the model when it moves later.
MOST_DEVIATIONS = 10.0


class Standardize(torch.nn.Module):
    """Gives each feature zero mean and unit deviation, in place, and sets absent modalities to the mean.

    Args:
        widths: Each modality's width.
        modality_dropout: The chance that training hides a modality, so that rows which lack it do well too.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, widths: Mapping[str, int], modality_dropout: float) -> None:
        super().__init__()
        self.widths, self.modality_dropout = dict(widths), modality_dropout
        self.register_buffer("mean", torch.zeros(sum(widths.values())))
        self.register_buffer("scale", torch.ones(sum(widths.values())))

    def _by_modality(self) -> list[tuple[str, Tensor, Tensor]]:
        sizes = list(self.widths.values())
        return list(zip(self.widths, self.mean.split(sizes), self.scale.split(sizes), strict=True))

    def fit(self, data: UtteranceGraph) -> None:
        for (name, mean, scale), has in zip(self._by_modality(), data.present.T, strict=True):
            rows = spans(data.start[has], data.lengths[has])
            if not len(rows):
                scale.zero_()
                continue
            # Summing differences from a real row keeps a large offset from cancelling the variance.
            origin = data.x[name][rows[0]].double()
            sums = torch.zeros(2, len(mean), dtype=torch.float64)
            for block in rows.split(max(1, VALUES_PER_BLOCK // len(mean))):
                values = data.x[name].index_select(0, block).double().sub_(origin)
                sums += torch.stack([values.sum(0), values.square_().sum(0)])
            shift, square = sums / len(rows)
            deviation = (square - shift.square()).clamp_min(0).sqrt()
            mean.copy_(origin + shift)
            scale.copy_(torch.where(deviation > 1e-20, 1 / deviation, 0))

    def forward(self, batch: UtteranceGraph) -> UtteranceGraph:
        present = batch.present
        if self.training and self.modality_dropout and len(self.widths) > 1:
            kept = present & (torch.rand(present.shape, device=present.device) >= self.modality_dropout)
            present = torch.where(kept.any(1, keepdim=True), kept, present)
        absent = dict(zip(batch.x, (~present).T, strict=True))
        for name, mean, scale in self._by_modality():
            x = batch.x[name].float().sub_(mean).mul_(scale).clamp_(-MOST_DEVIATIONS, MOST_DEVIATIONS)
            batch.x[name] = x.index_fill_(0, spans(batch.start[absent[name]], batch.lengths[absent[name]]), 0)
        return batch
