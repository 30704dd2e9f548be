"""The voice embedding that the graph's edges follow."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.audio.level import is_silent
from speakergraph.audio.speech import speech_only
from speakergraph.storage import StrPath, load_tensors, read_settings, save_tensors, write_settings
from speakergraph.voice.ghostvlad import SpeakerNetwork, network_input
from speakergraph.voice.network_training import NetworkTraining, train_network
from speakergraph.voice.subspace import emotion_residuals, principal_directions, project_out

KIND, VERSION = "voice", 1
SHIPPED = Path(__file__).with_name("shipped")
EAP_RANK = 2
LONGEST_PART = 10 * SAMPLE_RATE
# A part is looped up to a multiple of this, so that parts share batches without any padding.
PART_STEP = 2560
BATCH_SAMPLES = 30 * SAMPLE_RATE


class VoiceEncoder:
    """An audio encoder that gives one unit vector ``[d]`` for each clip, and zeros for a silent one.

    A GhostVLAD network hears the clip's speech, and EAP removes what emotion is left in its output.

    Args:
        network: The trained network. Its weights are rounded to float16, as they are stored.
        centre: ``[d]``, the mean of the network's unit outputs.
        directions: ``[r, d]``, the emotion directions to remove.
    """

    NAME = "speakergraph GhostVLAD"

    def __init__(
        self, network: SpeakerNetwork, centre: Tensor | None = None, directions: Tensor | None = None
    ) -> None:
        self.network = network.half().float().eval()
        self.centre = torch.zeros(network.out_channels) if centre is None else centre
        self.directions = torch.zeros(0, network.out_channels) if directions is None else directions

    @classmethod
    def train(
        cls,
        clips: Sequence[np.ndarray],
        speakers: np.ndarray,
        emotions: np.ndarray | None = None,
        settings: NetworkTraining | None = None,
        seed: int = 0,
        device: str = "cpu",
    ) -> "VoiceEncoder":
        """Train on 16 kHz clips. With no ``emotions`` there is no EAP."""
        network = train_network(clips, speakers, settings or NetworkTraining(), seed, device)
        vectors = torch.from_numpy(np.stack(cls(network)(clips)))
        if emotions is None:
            return cls(network, vectors.mean(0))
        directions, _ = principal_directions(emotion_residuals(vectors, speakers, emotions), EAP_RANK)
        return cls(network, vectors.mean(0), directions)

    @staticmethod
    @cache
    def shipped() -> "VoiceEncoder":
        """The encoder that comes with the package. Its model card is ``voice/shipped/README.md``."""
        return VoiceEncoder.load(SHIPPED)

    @classmethod
    def load(cls, folder: StrPath) -> "VoiceEncoder":
        settings = read_settings(folder, KIND, VERSION)
        tensors = {
            name: torch.tensor(a) for name, a in load_tensors(Path(folder) / f"{KIND}.safetensors").items()
        }
        centre, directions = tensors.pop("centre"), tensors.pop("directions")
        with torch.random.fork_rng(devices=[]):
            network = SpeakerNetwork(**settings)
        network.load_state_dict(tensors)
        return cls(network, centre, directions)

    def save(self, folder: StrPath) -> None:
        """Write ``voice.json`` and ``voice.safetensors`` into ``folder``."""
        save_tensors(Path(folder) / f"{KIND}.safetensors", self._arrays())
        write_settings(
            folder, KIND, VERSION, {"width": self.network.width, "out_channels": self.network.out_channels}
        )

    def _arrays(self) -> dict[str, np.ndarray]:
        weights = {
            name: (t.half() if t.is_floating_point() else t) for name, t in self.network.state_dict().items()
        }
        tensors = {**weights, "centre": self.centre, "directions": self.directions}
        return {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}

    @cached_property
    def settings(self) -> dict[str, Any]:
        digest = hashlib.sha256(b"".join(array.tobytes() for array in self._arrays().values()))
        return {"name": self.NAME, "revision": digest.hexdigest()[:16]}

    @cached_property
    def _folded(self) -> SpeakerNetwork:
        return self.network.folded()

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        vectors = self.embed_speech([speech_only(clip) for clip in clips])
        return [
            np.zeros_like(vector) if is_silent(clip) else vector
            for clip, vector in zip(clips, vectors, strict=True)
        ]

    def embed_speech(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Embed clips whose pauses have already been cut."""
        parts: dict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)
        for row, clip in enumerate(clips):
            for part in np.array_split(clip, -(-len(clip) // LONGEST_PART)):
                parts[-(-len(part) // PART_STEP) * PART_STEP].append((row, part))
        sums = torch.zeros(len(clips), len(self.centre))
        for length, alike in parts.items():
            size = BATCH_SAMPLES // length
            for first in range(0, len(alike), size):
                rows, waves = zip(*alike[first : first + size], strict=True)
                x = network_input(
                    torch.from_numpy(np.stack([np.resize(wave, length) for wave in waves])).float()
                )
                sums.index_add_(0, torch.tensor(rows), functional.normalize(self._folded(x)))
        centred = functional.normalize(sums) - self.centre
        return list(functional.normalize(project_out(centred, self.directions)).numpy())
