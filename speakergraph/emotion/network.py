"""Everything that a run has learnt, as one module: scaling, models, calibration and thresholds."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from tempfile import TemporaryFile
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from speakergraph.emotion.linear_path import WIDEST, LinearPath
from speakergraph.emotion.normalization import Standardize
from speakergraph.emotion.settings import Settings
from speakergraph.graph.data import UtteranceGraph
from speakergraph.nn.chunking import Chunking
from speakergraph.nn.rating_gate import RatingGate
from speakergraph.nn.speaker_gate import SpeakerGate
from speakergraph.nn.utterance_model import Kept, Reading, UtteranceModel
from speakergraph.storage import cache_folder

MOST_MESSAGE_VALUES_IN_MEMORY = 1 << 27


class Network(torch.nn.Module):
    """One model for all emotions, or one for each, between fitted scaling and fitted calibration."""

    log_scale: Tensor
    offset: Tensor
    thresholds: Tensor

    def __init__(
        self, settings: Settings, widths: Mapping[str, int], emotions: int, multi_label: bool
    ) -> None:
        super().__init__()
        self.multi_label = multi_label
        self.standardize = Standardize(widths, settings.modality_dropout)
        outputs = [1] * emotions if settings.model_per_emotion else [emotions]
        self.members = torch.nn.ModuleList(settings.build(widths, count) for count in outputs)
        has_linear_path = settings.linear_path and not multi_label and sum(widths.values()) <= WIDEST
        self.linear_path = LinearPath(sum(widths.values()), emotions) if has_linear_path else None
        self.register_buffer("log_scale", torch.zeros(emotions if multi_label else 1))
        self.register_buffer("offset", torch.zeros(emotions))
        self.register_buffer("thresholds", torch.full((emotions,), 0.5))

    @property
    def models(self) -> list[UtteranceModel]:
        return cast(list[UtteranceModel], list(self.members))

    @property
    def gate(self) -> SpeakerGate | RatingGate | None:
        return self.models[0].gate

    def read(self, graphs: Iterable[UtteranceGraph], distributed: bool = False) -> Iterator[Reading]:
        """Run the models on each of several graphs of the same utterances."""
        graphs = list(graphs)
        blends, chunking = self.eval()._blends(graphs[0]), self.chunking(distributed)
        readings = (
            model.read(graphs, chunking, blend) for model, blend in zip(self.models, blends, strict=True)
        )
        # Lists, so that one model's messages are freed before the next one's are made.
        for parts in zip(*map(list, readings), strict=True):
            yield _joined(parts)

    def read_next(
        self, utterance: UtteranceGraph, graph: UtteranceGraph, earlier: Sequence[Sequence[Kept]]
    ) -> tuple[Reading, Sequence[Kept]]:
        """Run each model's ``read_next``. What is kept of an utterance has an entry for each model."""
        members = enumerate(zip(self.models, self.eval()._blends(utterance), strict=True))
        parts, kept = zip(
            *(
                model.read_next(utterance, graph, [each[place] for each in earlier], self.chunking(), blend)
                for place, (model, blend) in members
            ),
            strict=True,
        )
        return _joined(parts), kept

    def _blends(self, graph: UtteranceGraph) -> list[Any]:
        """For each model, the function that blends the linear path into its logits."""
        path, count = self.linear_path, len(self.members)
        if path is None or not path.weight.any():
            return [torch.clone] * count
        return [partial(path, own_logits=own) for own in path.logits(graph, self.standardize).chunk(count, 1)]

    def chunking(self, distributed: bool = False) -> Chunking:
        return Chunking(transform=self.standardize, allocate=_spill_if_large, distributed=distributed)

    def forward(self, reading: Reading) -> Tensor:
        """Return calibrated logits ``[N, C]``."""
        return self.calibrated(self.models[0].corrected(reading))

    def calibrated(self, logits: Tensor) -> Tensor:
        return logits * self.log_scale.exp() + self.offset

    @torch.no_grad()
    def probabilities(self, reading: Reading) -> np.ndarray:
        logits = self(reading)
        return (logits.sigmoid() if self.multi_label else logits.softmax(1)).cpu().numpy()


def _joined(parts: Sequence[Reading]) -> Reading:
    return parts[0]._replace(logits=torch.cat([part.logits for part in parts], 1))


def _spill_if_large(shape: tuple[int, int]) -> Tensor:
    if math.prod(shape) <= MOST_MESSAGE_VALUES_IN_MEMORY:
        return torch.zeros(shape)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=cache_folder()) as file:
        # Real zeros, so that a full disk is an error now and not a crash on some later write to the map.
        block = bytes(4 * shape[1] * 4096)
        file.writelines(block for _ in range(0, shape[0], 4096))
        file.flush()
        return torch.from_numpy(np.memmap(file, np.float32, "r+", shape=shape))
