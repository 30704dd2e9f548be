"""The one form to which the models reduce each way of calling them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from speakergraph.errors import InputError
from speakergraph.graph.data import UtteranceGraph, first_rows

# The modality of features that come with no name.
UNNAMED = "x"

Features = Tensor | Mapping[str, Tensor]


class GraphTensors(NamedTuple):
    """What a model reads of an :class:`UtteranceGraph`, as plain tensors that compilers can follow."""

    x: dict[str, Tensor]
    start: Tensor
    lengths: Tensor
    edge_index: Tensor
    similarity: Tensor
    speaker: Tensor | None = None
    embedding: Tensor | None = None
    batch: Tensor | None = None


def graph_tensors(
    x: Features | Data,
    edge_index: Tensor | None = None,
    edge_weight: Tensor | None = None,
    lengths: Tensor | None = None,
    speaker: Any = None,
    embedding: Tensor | None = None,
    batch: Tensor | None = None,
) -> GraphTensors:
    """Check the arguments of a model's ``forward``. With a ``Data``, those that are given replace its own."""
    if isinstance(x, Data):
        given = {"edge_index": edge_index, "edge_weight": edge_weight, "lengths": lengths}
        given |= {"speaker": speaker, "embedding": embedding, "batch": batch}
        return _of_data(x, {name: value for name, value in given.items() if value is not None})
    steps, start, lengths = _steps(x, lengths)
    edge_index, edge_weight = _edges(edge_index, edge_weight, lengths)
    speaker = None if speaker is None else speaker_numbers(speaker).to(lengths.device)
    for name, values in {"speaker": speaker, "embedding": embedding}.items():
        if values is not None:
            one_each(name, values, lengths.shape[0])
    embedding = None if embedding is None else torch.nn.functional.normalize(embedding, dim=1)
    return GraphTensors(steps, start, lengths, edge_index, edge_weight, speaker, embedding, batch)


def _of_data(data: Data, given: dict[str, Any]) -> GraphTensors:
    names = ("edge_index", "edge_weight", "lengths", "speaker", "embedding", "batch")
    held = {name: data[name] for name in names if name in data}
    if "edge_index" in given:
        held.pop("edge_weight", None)
    if not isinstance(data, UtteranceGraph):
        return graph_tensors(data.x, **held | given)
    held |= given
    if "support" in data and not given.keys() & {"edge_index", "edge_weight"}:
        edges = data.edge_index, data.similarity
    else:
        edges = _edges(held.get("edge_index"), held.get("edge_weight"), data.lengths)
    speaker = speaker_numbers(held["speaker"]) if "speaker" in held else None
    return GraphTensors(
        data.x, data.start, data.lengths, *edges, speaker, held.get("embedding"), held.get("batch")
    )


def as_utterance_graph(data: Data) -> UtteranceGraph:
    """Return any ``Data`` with ``x`` as an :class:`UtteranceGraph` that shares its features."""
    if isinstance(data, UtteranceGraph):
        return data
    tensors = graph_tensors(data)._asdict()
    edges = tensors.pop("edge_index"), tensors.pop("similarity")
    others = {name: value for name, value in data.items() if not name.startswith("edge_")}
    return UtteranceGraph(**others | tensors | {"num_nodes": len(tensors["lengths"])}).set_edges(*edges)


def one_each(name: str, values: Tensor, count: int) -> Tensor:
    if values.shape[:1] != (count,):
        raise InputError(
            f"{name} needs a row for each of {count} utterances, but has shape {list(values.shape)}."
        )
    return values


def speaker_numbers(speaker: Any) -> Tensor:
    """Return ``[N]`` integers for ids of any type, or for one-hot rows ``[N, speakers]``."""
    if getattr(speaker, "ndim", 1) == 2:
        return speaker_numbers(speaker[:, 0]) if speaker.shape[1] == 1 else _hot(torch.as_tensor(speaker))
    if isinstance(speaker, Tensor) and not speaker.is_floating_point():
        return speaker.long()
    ids = speaker.tolist() if hasattr(speaker, "tolist") else list(speaker)
    # PyG batches lists of names as a list for each graph.
    ids = [name for part in ids for name in (part if isinstance(part, list) else [part])]
    numbers: dict[Any, int] = {}
    for at, name in enumerate(ids):
        if name is None or name != name:
            raise InputError(f"Utterance {at} has no speaker id ({name}). Give it an id of its own.")
    return torch.tensor([numbers.setdefault(name, len(numbers)) for name in ids])


def _hot(rows: Tensor) -> Tensor:
    if not torch.compiler.is_compiling():
        for at in ((rows != 0).sum(1) != 1).nonzero()[:1, 0].tolist():
            raise InputError(
                f"A `speaker` of two dimensions must be one-hot, but row {at} is not. Give voice vectors as "
                "`embedding`."
            )
    return (rows != 0).byte().argmax(1)


def _steps(x: Features, lengths: Tensor | None) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """Return each modality as ``[rows, width]``, with each utterance's first row and its number of steps."""
    named = dict(x) if isinstance(x, Mapping) else {UNNAMED: x}
    if not named or not all(isinstance(v, Tensor) and v.dim() in (2, 3) for v in named.values()):
        raise InputError(
            "`x` must be a tensor [N, F] or [N, T, F], or a dict of them. For arrays, or lists of sequences, "
            "use `utterance_graph`."
        )
    first = next(iter(named.values()))
    count, padded = first.shape[0], [values.shape[1] for values in named.values() if values.dim() == 3]
    if count == 0 or any(v.shape[0] != count for v in named.values()) or any(t != padded[0] for t in padded):
        raise InputError(
            "Every modality needs the same utterances, one or more, and the same steps, but the shapes are "
            f"{ {name: list(values.shape) for name, values in named.items()} }. Use `utterance_graph`."
        )
    longest, nodes = padded[0] if padded else 1, torch.arange(count, device=first.device)
    checked = lengths is not None and not torch.compiler.is_compiling()
    lengths = torch.full_like(nodes, longest) if lengths is None else torch.as_tensor(lengths).to(nodes)
    if not padded and lengths.shape[0] != count:
        if checked and (lengths.min() < 1 or lengths.sum() != count):
            raise InputError(
                f"`lengths` of steps laid end to end must be positive and sum to their {count} rows."
            )
        return named, first_rows(lengths), lengths
    one_each("lengths", lengths, count)
    if longest == 0 or (checked and (lengths.min() < 1 or lengths.max() > longest)):
        raise InputError(
            f"`lengths` must be from 1 to the {longest} steps given, but run from {int(lengths.min())} to "
            f"{int(lengths.max())}."
        )
    # A single vector among sequences holds for every step.
    named = {name: v if v.dim() == 3 else v[:, None].expand(-1, longest, -1) for name, v in named.items()}
    return {name: values.flatten(0, 1) for name, values in named.items()}, nodes * longest, lengths


def _edges(edge_index: Tensor | None, weight: Tensor | None, lengths: Tensor) -> tuple[Tensor, Tensor]:
    edge_index = lengths.new_empty(2, 0) if edge_index is None else edge_index
    if edge_index.is_floating_point() or edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise InputError(
            f"`edge_index` must be integers [2, E], but is {edge_index.dtype} {list(edge_index.shape)}."
        )
    weight = torch.ones(edge_index.shape[1], device=edge_index.device) if weight is None else weight
    if weight.shape != edge_index.shape[1:]:
        raise InputError(
            f"`edge_weight` must have shape [{edge_index.shape[1]}], but has {list(weight.shape)}."
        )
    if not torch.compiler.is_compiling() and len(weight):
        if edge_index.min() < 0 or edge_index.max() >= len(lengths):
            raise InputError(
                f"`edge_index` runs from {int(edge_index.min())} to {int(edge_index.max())}, but there "
                f"are {len(lengths)} utterances."
            )
        if not (weight.isfinite() & (weight >= 0)).all():
            raise InputError("`edge_weight` holds similarities, which must be finite and 0 or more.")
    return edge_index.long(), weight if weight.is_floating_point() else weight.float()
