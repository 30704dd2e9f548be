"""Who listens to whom: a speaker's own utterances first, then those of the most similar voices."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.graph.data import UtteranceGraph, first_rows, spans
from speakergraph.graph.knn import nearest_neighbours


def connect(
    data: UtteranceGraph,
    speaker: Tensor | None,
    embedding: Tensor | None,
    k: int,
    between_speakers: bool = True,
) -> UtteranceGraph:
    """Give ``data`` its speakers, embeddings and edges, in place.

    All of a speaker's utterances share one embedding, so the search runs among speakers. Where a speaker
    has more utterances than are wanted, they are put in order of fingerprint and taken at even intervals.
    That sample covers the speaker's range and does not depend on row order.

    Args:
        data: The nodes, on the CPU. If they have a ``batch``, each of its graphs is joined by itself.
        speaker: Integers ``[N]``, or ``None`` for every utterance to stand by itself.
        embedding: Voice embeddings ``[N, d]`` or ``None``. A zero row is an unknown voice.
        k: How many utterances each listens to, at most.
        between_speakers: Whether other speakers make up what the speaker's own utterances lack of ``k``.
    """
    if data.batch is not None:
        return _connect_apart(data, speaker, embedding, k, between_speakers)
    if embedding is not None:
        embedding = functional.normalize(embedding.float(), dim=1)
    order, sizes = _canonical_order(data.fingerprint, speaker, embedding)
    speaker_at = torch.arange(len(sizes)).repeat_interleave(sizes)
    place = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
    own_counts = (sizes - 1).clamp_max(k)
    parts = [_own_speaker_edges(data.fingerprint[order], speaker_at, sizes, own_counts)]
    data.speaker = None if speaker is None else speaker_at[place]
    data.embedding = None
    if embedding is not None:
        voices = embedding.new_zeros(len(sizes), embedding.shape[1]).index_add_(
            0, speaker_at, embedding[order]
        )
        voices = functional.normalize(voices, dim=1, out=voices)
        data.embedding = voices[speaker_at[place]]
        if between_speakers and bool((own_counts < k).any()):
            parts.append(_other_speaker_edges(voices, speaker_at, sizes, k - own_counts))
    neighbours, listeners, similarity = (torch.cat(part) for part in zip(*parts, strict=True))
    listeners, by_listener = order[listeners].sort(stable=True)
    return data.set_edges(torch.stack([order[neighbours[by_listener]], listeners]), similarity[by_listener])


def _connect_apart(
    data: UtteranceGraph, speaker: Tensor | None, embedding: Tensor | None, k: int, between_speakers: bool
) -> UtteranceGraph:
    data.speaker = None if speaker is None else speaker * (data.batch.max() + 1) + data.batch
    data.embedding = None if embedding is None else torch.empty(embedding.shape)
    edges, similarities = [], []
    for rows in data.batch.argsort().split(data.batch.unique(return_counts=True)[1].tolist()):
        part = UtteranceGraph(lengths=data.lengths[rows], fingerprint=data.fingerprint[rows])
        ids, voices = (None if values is None else values[rows] for values in (speaker, embedding))
        connect(part, ids, voices, k, between_speakers)
        edges.append(rows[part.edge_index])
        similarities.append(part.similarity)
        if embedding is not None:
            data.embedding[rows] = part.embedding
    return data.set_edges(torch.cat(edges, 1), torch.cat(similarities))


def _canonical_order(
    fingerprint: Tensor, speaker: Tensor | None, embedding: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Order the nodes by speaker and content alone. Returns the order and each speaker's size."""
    keys = [fingerprint.numpy()]
    if embedding is not None:
        keys.insert(0, (embedding * torch.arange(1, embedding.shape[1] + 1).sin()).sum(1).numpy())
    order = np.lexsort(keys)
    if speaker is None:
        return torch.from_numpy(order), torch.ones(len(order), dtype=torch.long)
    group = np.unique(speaker.numpy()[order], return_inverse=True)[1]
    group_rank = np.lexsort([np.bincount(group, key[order]) for key in keys]).argsort()[group]
    return torch.from_numpy(order[group_rank.argsort(kind="stable")]), torch.from_numpy(
        np.bincount(group_rank)
    )


def _own_speaker_edges(
    fingerprint: Tensor, speaker_at: Tensor, sizes: Tensor, wanted: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    places, counts = torch.arange(len(speaker_at)), wanted[speaker_at]
    # Identical utterances count from the same place, so that they get identical neighbourhoods.
    is_new = (fingerprint != fingerprint.roll(1)) | (speaker_at != speaker_at.roll(1))
    first_twin = (places * is_new).cummax(0).values
    listeners = places.repeat_interleave(counts)
    speakers, origin = speaker_at[listeners], first_twin[listeners]
    first, size = first_rows(sizes)[speakers], sizes[speakers]
    stride = spans(torch.ones_like(counts), counts) * size // (wanted[speakers] + 1)
    neighbours = first + (origin - first + stride) % size
    return torch.where(neighbours == listeners, origin, neighbours), listeners, torch.ones(len(listeners))


def _other_speaker_edges(
    voices: Tensor, speaker_at: Tensor, sizes: Tensor, wanted: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    similarity, others = nearest_neighbours(voices, int(wanted.max()))
    on_offer = sizes[others] * (similarity > 0)
    taken = (wanted[:, None] - on_offer.cumsum(1) + on_offer).clamp_min_(0).minimum(on_offer)
    per_speaker, taken = taken.sum(1), taken.flatten()
    pair = torch.arange(len(taken)).repeat_interleave(taken)
    other = others.flatten()[pair]
    middle_of_interval = (2 * spans(torch.zeros_like(taken), taken) + 1) * sizes[other] // (2 * taken[pair])
    chosen = first_rows(sizes)[other] + middle_of_interval
    # Every utterance of a speaker listens to the same strangers.
    counts = per_speaker[speaker_at]
    edges = spans(first_rows(per_speaker)[speaker_at], counts)
    listeners = torch.arange(len(speaker_at)).repeat_interleave(counts)
    return chosen[edges], listeners, similarity.flatten()[pair[edges]].clamp_max_(1)
