"""Mixup (Zhang et al. 2018) for utterances of different lengths."""

import torch
from torch import Tensor

from speakergraph.graph.data import UtteranceGraph, spans


def mix_up(batch: UtteranceGraph, targets: Tensor, most: float) -> Tensor:
    """Blend each utterance, in place, with up to ``most`` of another that is stretched to its length.

    Besides regularising, this keeps the logits close to linear in the features. A speaker's bias is then a
    shift of the logits, which the speaker gate can measure and take off.

    Returns:
        The ``targets``, whose first axis is the utterances, blended alike.
    """
    count, device = len(batch.lengths), batch.lengths.device
    partner, share = torch.randperm(count, device=device), most * torch.rand(count, 1, device=device)
    node, step = torch.repeat_interleave(batch.lengths), spans(torch.zeros_like(batch.start), batch.lengths)
    other = partner[node]
    rows = batch.start[other] + (2 * step + 1) * batch.lengths[other] // (2 * batch.lengths[node])
    for x in batch.x.values():
        x.lerp_(x.index_select(0, rows), share[node])
    return targets.flatten(1).lerp(targets[partner].flatten(1), share).view_as(targets)
