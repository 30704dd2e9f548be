"""From users' arrays to a checked :class:`UtteranceGraph`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.errors import InputError
from speakergraph.graph.data import UtteranceGraph, first_rows, spans
from speakergraph.graph.edges import connect
from speakergraph.graph.tensors import UNNAMED, one_each, speaker_numbers

VALUES_PER_BLOCK = 1 << 19


def utterance_graph(
    features: Any,
    *,
    speaker: Any = None,
    embedding: Any = None,
    y: Any = None,
    k: int = 16,
    lengths: Any = None,
    between_speakers: bool = True,
) -> UtteranceGraph:
    """Build the graph in which each utterance listens to the ``k`` with the most similar voice.

    Args:
        features: A list of ``[steps, width]`` arrays or tensors, one padded ``[N, T, width]``, or one vector
            an utterance, ``[N, width]``; or a mapping of those by modality. An utterance's sequences that
            differ in steps are pooled to the fewest, and a single vector holds for all of them.
        speaker: ``N`` ids of any type, or one-hot rows. With no ``embedding``, edges stay within a speaker.
        embedding: Voice embeddings, ``[N, d]``. With ids, each speaker's are averaged.
        y: Optional numeric labels, ``[N]`` or ``[N, C]``.
        k: How many utterances each one listens to. Voices with no positive similarity are never linked.
        lengths: The true steps ``[N]`` of input padded on the right, or a mapping of them by modality.
        between_speakers: Whether other speakers make up what a speaker's own utterances lack of ``k``.

    Returns:
        The graph, on the CPU, with nodes in input order.

    Example:
        >>> audio = [torch.ones(steps, 4) for steps in (3, 5, 2)]
        >>> utterance_graph({"audio": audio}, speaker=["ann", "bo", "ann"]).edge_index.tolist()
        [[2, 0], [0, 2]]
    """
    features = features if isinstance(features, Mapping) else {UNNAMED: features}
    sequences = {
        name: _sequences(name, values, lengths.get(name) if isinstance(lengths, Mapping) else lengths)
        for name, values in features.items()
    }
    counts = {name: len(utterances) for name, utterances in sequences.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise InputError(
            f"Every modality needs the same utterances, one or more, but the counts are {counts}."
        )
    steps = [
        min((len(values) for values in utterance if values.dim() == 2), default=1)
        for utterance in zip(*sequences.values(), strict=True)
    ]
    x = {name: torch.cat(list(map(_pooled, utterances, steps))) for name, utterances in sequences.items()}
    data = unconnected_graph(x, first_rows(torch.tensor(steps)), torch.tensor(steps))
    if y is not None:
        data.y = one_each("y", _numbers("y", y), len(steps))
    return connect_voices(data, speaker, embedding, k, between_speakers)


def connect_voices(
    data: UtteranceGraph, speaker: Any, embedding: Any, k: int, between_speakers: bool
) -> UtteranceGraph:
    """Check a user's speakers and embeddings, and join the nodes by them."""
    if speaker is None and embedding is None:
        raise InputError("Edges need to know who is speaking: give speaker=, embedding= or both.")
    if k < 0:
        raise InputError(f"k counts neighbours, so it must be 0 or more, but got {k}.")
    if speaker is not None:
        speaker = one_each("speaker", speaker_numbers(speaker).cpu(), len(data.lengths))
    if embedding is not None:
        embedding = one_each("embedding", _embeddings(embedding), len(data.lengths))
    return connect(data, speaker, embedding, k, between_speakers)


def unconnected_graph(x: dict[str, Tensor], start: Tensor, lengths: Tensor) -> UtteranceGraph:
    """Make nodes of steps that are already laid end to end, without copying them, and check their values."""
    rows = spans(start, lengths)
    owner = torch.arange(len(lengths)).repeat_interleave(lengths)
    step = rows - start[owner]
    sums = torch.zeros(len(rows), dtype=torch.float64)
    for name in sorted(x):
        values = x[name].detach()
        probe = torch.arange(1, values.shape[1] + 1).sin() / values.shape[1]
        size = max(1, VALUES_PER_BLOCK // values.shape[1])
        for block, total in zip(rows.split(size), sums.split(size), strict=True):
            total += values.index_select(0, block).float().mul_(probe).sum(1)
        if not sums.isfinite().all():
            at = int(sums.isfinite().byte().argmin())
            raise InputError(
                f"Modality '{name}', utterance {int(owner[at])}: step {int(step[at])} of its "
                f"[{int(lengths[owner[at]])}, {values.shape[1]}] features holds NaN, infinity or a value too "
                "large for float32. Replace it, with 0 for example."
            )
    fingerprint = sums.new_zeros(len(lengths)).index_add_(0, owner, sums * (2 + step.double().cos()))
    return UtteranceGraph(x=x, start=start, lengths=lengths, fingerprint=fingerprint, num_nodes=len(lengths))


def _numbers(what: str, values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.cpu()
    try:
        tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a rectangular array of numbers: {error}") from error
    return tensor.float() if tensor.dtype == torch.float64 else tensor


def _sequences(name: str, values: Sequence[Any], lengths: Any) -> list[Tensor]:
    utterances = [_numbers(f"Modality '{name}', utterance {at}", value) for at, value in enumerate(values)]
    vectors = all(utterance.dim() == 1 for utterance in utterances)
    widths = Counter(utterance.shape[-1] for utterance in utterances if utterance.dim() == 2 - vectors)
    width = widths.most_common(1)[0][0] if widths else "width"
    for at, utterance in enumerate(utterances):
        if utterance.shape[1 - vectors :] != (width,) or not utterance.numel():
            raise InputError(
                f"Modality '{name}', utterance {at}: expected shape [steps, {width}] with at least one step, "
                f"but got {list(utterance.shape)}. Extract every utterance with the same settings."
            )
    if lengths is not None and not vectors:
        for at, length in enumerate(
            one_each("lengths", _numbers("lengths", lengths), len(utterances)).tolist()
        ):
            if length not in range(1, len(utterances[at]) + 1):
                raise InputError(
                    f"Modality '{name}', utterance {at}: its length must be a whole number from 1 to the "
                    f"{len(utterances[at])} steps given, but is {length}."
                )
            utterances[at] = utterances[at][: int(length)]
    return [utterance if utterance.is_floating_point() else utterance.float() for utterance in utterances]


def _pooled(utterance: Tensor, steps: int) -> Tensor:
    if utterance.dim() == 1:
        return utterance.expand(steps, -1)
    return utterance if len(utterance) == steps else functional.adaptive_avg_pool1d(utterance.T, steps).T


def _embeddings(embedding: Any) -> Tensor:
    if isinstance(embedding, list | tuple):
        for at, vector in enumerate(embedding):
            if np.shape(vector) != np.shape(embedding[0]):
                raise InputError(
                    f"The embedding of utterance {at} has shape {list(np.shape(vector))}, but that of "
                    f"utterance 0 has {list(np.shape(embedding[0]))}. Use one voice encoder for all."
                )
    vectors = _numbers("embedding", embedding).detach().float()
    if vectors.dim() != 2 or not vectors.numel():
        raise InputError(f"embedding must have shape [utterances, width], but has {list(vectors.shape)}.")
    largest = vectors.abs().amax(1, keepdim=True)
    for at in (~largest.isfinite() | (largest == 0)).nonzero()[:1, 0].tolist():
        raise InputError(
            f"The embedding of utterance {at} (of {len(vectors)}, width {vectors.shape[1]}) is zero or not "
            "finite, so it has no cosine similarity. Embed it again or leave the utterance out."
        )
    return vectors / largest
