"""Everything that a run has learnt, as one module: scaling, models, calibration and thresholds."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from tempfile import TemporaryFile
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from speakergraph.emotion.linear_path import WIDEST, LinearPath
from speakergraph.emotion.normalization import Standardize
from speakergraph.emotion.settings import Settings
from speakergraph.graph.data import UtteranceGraph
from speakergraph.nn.chunking import Chunking
from speakergraph.nn.pamfn import PAMFN
from speakergraph.nn.sagmn import SaGMN
from speakergraph.nn.speaker_gate import SpeakerGate
from speakergraph.nn.utterance_model import UtteranceModel
from speakergraph.storage import cache_folder

MOST_MESSAGE_VALUES_IN_MEMORY = 1 << 27


class Reading(NamedTuple):
    """The models' output on one graph, before the speaker gate and calibration."""

    logits: Tensor
    memory: Tensor
    alone: Tensor | None = None
    survey: Tensor | None = None


class Network(torch.nn.Module):
    """One model for all emotions, or one for each, between fitted scaling and fitted calibration."""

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
        self.log_scale = torch.nn.Parameter(torch.zeros(emotions if multi_label else 1))
        self.offset = torch.nn.Parameter(torch.zeros(emotions))
        self.register_buffer("thresholds", torch.full((emotions,), 0.5))

    @property
    def models(self) -> list[UtteranceModel]:
        return cast(list[UtteranceModel], list(self.members))

    @property
    def gate(self) -> SpeakerGate | None:
        return getattr(self.members[0], "gate", None)

    def read(self, graphs: Iterable[UtteranceGraph], distributed: bool = False) -> Iterator[Reading]:
        """Run the models on each of several graphs of the same utterances."""
        self.eval()
        chunking = Chunking(transform=self.standardize, allocate=_spill_if_large, distributed=distributed)
        graphs = list(graphs)
        blended = self._blender(graphs[0])
        for parts in zip(*(_read(member, graphs, chunking, blended) for member in self.models), strict=True):
            yield parts[0]._replace(logits=blended(torch.cat([part.logits for part in parts], 1)))

    def _blender(self, data: UtteranceGraph) -> Callable[[Tensor], Tensor]:
        path = self.linear_path
        if path is None or not path.weight.any():
            return lambda logits: logits
        return partial(torch.no_grad()(path.forward), own_logits=path.logits(data, self.standardize))

    def forward(self, reading: Reading) -> Tensor:
        """Return calibrated logits ``[N, C]``."""
        logits = (
            reading.logits if self.gate is None else self.gate(reading.alone, reading.logits, reading.survey)
        )
        return self.calibrated(logits)

    def calibrated(self, logits: Tensor) -> Tensor:
        return logits * self.log_scale.exp() + self.offset

    @torch.no_grad()
    def probabilities(self, reading: Reading) -> np.ndarray:
        logits = self(reading)
        return (logits.sigmoid() if self.multi_label else logits.softmax(1)).cpu().numpy()


def _read(
    member: UtteranceModel,
    graphs: list[UtteranceGraph],
    chunking: Chunking,
    blended: Callable[[Tensor], Tensor],
) -> Iterable[Reading]:
    if isinstance(member, SaGMN):
        evidence = member.evidence(graphs[0], chunking)
        if member.gate is not None:
            evidence = evidence._replace(alone=blended(evidence.alone))
        heard = (member.listen(data, evidence, chunking) for data in graphs)
        return [
            Reading(*together, None if survey is None else evidence.alone, survey)
            for together, survey in heard
        ]
    if isinstance(member, PAMFN):
        return [Reading(*member.predict(data, chunking)) for data in graphs]
    return [Reading(*member.predict(graphs[0], chunking))] * len(graphs)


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
