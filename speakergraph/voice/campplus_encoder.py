"""The default voice encoder: the CAM++ that 3D-Speaker published."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.audio.level import is_silent
from speakergraph.devices import choose_device
from speakergraph.downloads import fetch_file
from speakergraph.errors import InputError
from speakergraph.storage import StrPath, file_digest
from speakergraph.voice.campplus import WIDTH, CAMPlusPlus
from speakergraph.voice.filterbank import filterbank

FILE = "campplus_cn_en_common.pt"
URL = f"https://modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0/{FILE}"
SHA256 = "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199"
REMEDY = f"Go online once, or put {FILE} in a folder and name that in SPEAKERGRAPH_MODELS."
SHORTEST_PART, LONGEST_PART = SAMPLE_RATE // 10, 30 * SAMPLE_RATE
# A CPU is quickest while a batch's activations stay in its cache.
CPU_BATCH_SAMPLES, GPU_BATCH_SAMPLES = 14 * SAMPLE_RATE, 300 * SAMPLE_RATE


class CAMPlusPlusEncoder:
    """An audio encoder that gives one unit vector ``[192]`` for each clip, and zeros for a silent one.

    A clip is heard whole, pauses included. One of over 30 s gets the mean of equal parts.

    Args:
        folder: Holds the publisher's file. By default it comes from ``SPEAKERGRAPH_MODELS``, the cache, or
            one download: from the publisher, or the mirror that ``SPEAKERGRAPH_CAMPPLUS_URL`` names.
        device: Where to run. By default a GPU if there is one.

    Raises:
        UnavailableError: The file is not here, and cannot be downloaded.
    """

    NAME = "campplus"
    # It was trained on uncut speech, and splits speakers up if their clips are cut tight.
    margin = SAMPLE_RATE

    def __init__(self, folder: StrPath | None = None, device: str | None = None) -> None:
        self.device = choose_device(device)
        url = os.environ.get("SPEAKERGRAPH_CAMPPLUS_URL") or URL
        self.path = fetch_file(url, SHA256, REMEDY) if folder is None else Path(folder, FILE)
        if folder is not None and not (self.path.is_file() and file_digest(self.path) == SHA256):
            raise InputError(f"{self.path} is missing, or is not the published file. Download it from {URL}.")

    @property
    def settings(self) -> dict[str, Any]:
        return {"name": self.NAME, "revision": SHA256[:16]}

    @cached_property
    def network(self) -> CAMPlusPlus:
        """Loaded on first use, since the cache may hold every clip."""
        return _load(self.path, self.device)

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        sums = torch.zeros(len(clips), WIDTH)
        for batch in _batches(clips, CPU_BATCH_SAMPLES if self.device.type == "cpu" else GPU_BATCH_SAMPLES):
            vectors = self.network([filterbank(part) for _, part in batch]).cpu()
            sums.index_add_(0, torch.tensor([row for row, _ in batch]), functional.normalize(vectors))
        return list(functional.normalize(sums).numpy())


def is_campplus(settings: Mapping[str, Any] | None) -> bool:
    """Whether an encoder's recorded ``settings`` are this one's."""
    return settings is not None and settings.get("name") == CAMPlusPlusEncoder.NAME


@lru_cache(maxsize=1)
def _load(path: Path, device: torch.device) -> CAMPlusPlus:
    return CAMPlusPlus(torch.load(path, device, weights_only=True))


def _batches(clips: Sequence[np.ndarray], most_samples: int) -> Iterator[list[tuple[int, np.ndarray]]]:
    """Yield the parts of the audible clips, each with its clip's row."""
    batch: list[tuple[int, np.ndarray]] = []
    for row, clip in enumerate(clips):
        for part in () if is_silent(clip) else np.array_split(clip, -(-len(clip) // LONGEST_PART)):
            if batch and len(part) + sum(len(other) for _, other in batch) > most_samples:
                yield batch
                batch = []
            batch.append((row, part if len(part) >= SHORTEST_PART else np.resize(part, SHORTEST_PART)))
    if batch:
        yield batch
