"""AMFN with a speaker profile in place of the graph."""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data

from speakergraph.errors import InputError
from speakergraph.graph.tensors import GraphTensors, as_utterance_graph
from speakergraph.nn.amfn import AMFN
from speakergraph.nn.chunking import Chunking
from speakergraph.nn.utterance_model import Reading, States

MOST_BACKGROUND_SPEAKERS = 4096
SAME_VOICE = 0.9999


class PAMFN(AMFN):
    """P-AMFN of Li and Lee (2020). Arguments as :class:`AMFN`.

    The memory also reads a profile: the speaker's mean cosine similarity to each of 16 groups of background
    speakers. A background speaker is left out of their own profile, which would otherwise give their
    identity away in training only. Call :meth:`fit_background` with the training graph; failing that, the
    first graph seen is the background. It is part of the state dict.
    """

    profile_channels = 16
    background: Tensor
    groups: Tensor

    @wraps(AMFN.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("background", torch.empty(0, 0))
        self.register_buffer("groups", torch.empty(0, self.profile_channels))
        self.register_load_state_dict_pre_hook(_make_room)

    def fit_background(self, data: Data | GraphTensors) -> None:
        """Take the speakers of ``data`` as the background, grouped by spherical k-means."""
        voices = _embedding(as_utterance_graph(data) if isinstance(data, Data) else data).unique(dim=0)
        voices = voices[:: -(-len(voices) // MOST_BACKGROUND_SPEAKERS)].to(self.groups)
        centres = voices[torch.linspace(0, len(voices) - 1, self.profile_channels).long()]
        for _ in range(20):
            groups = functional.one_hot((voices @ centres.T).argmax(1), self.profile_channels).to(voices)
            centres = functional.normalize(groups.T @ voices, dim=1)
        self.background, self.groups = voices, groups

    def profile(self, data: Data | GraphTensors) -> Tensor:
        """Return each utterance's profile, ``[N, 16]``."""
        embedding = _embedding(data).to(self.groups)
        if not len(self.background):
            self.fit_background(data)
        if embedding.shape[1] != self.background.shape[1]:
            raise InputError(
                f"The embeddings have width {embedding.shape[1]}, but the background speakers' have "
                f"{self.background.shape[1]}. Use the voice encoder that the model was trained with."
            )
        with torch.autocast(embedding.device.type, enabled=False):
            similarity = embedding @ self.background.T
            is_other = (similarity < SAME_VOICE).to(similarity)
            return (similarity * is_other) @ self.groups / (is_other @ self.groups).clamp_min(1)

    def read(
        self,
        graphs: Sequence[Data],
        chunking: Chunking | None = None,
        adjust: Callable[[Tensor], Tensor] = torch.clone,
    ) -> Iterator[Reading]:
        """A speaker's mean voice differs between the graphs, so each has a pass of its own."""
        if not len(self.background):
            self.fit_background(graphs[0])
        for data in graphs:
            yield from super().read([data], chunking, adjust)

    def remember(self, states: States, graph: GraphTensors) -> Tensor:
        x = torch.cat([states.cell_pairs(), self.profile(graph).index_select(0, states.packing.node)], 1)
        return self.memory(self.projection(x), states.packing)


def _embedding(data: Data | GraphTensors) -> Tensor:
    if (embedding := getattr(data, "embedding", None)) is None:
        raise InputError("PAMFN needs voice embeddings: give embedding= to it, or to the graph.")
    return embedding


def _make_room(model: PAMFN, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Size the background for the one about to be loaded."""
    for name in ("background", "groups"):
        if prefix + name in state:
            setattr(model, name, getattr(model, name).new_empty(state[prefix + name].shape))
