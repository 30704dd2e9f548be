"""Train the speaker network by additive-margin softmax, on few speakers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from speakergraph.audio.degradation import random_channels
from speakergraph.audio.speech import speech_only
from speakergraph.progress import tracked
from speakergraph.voice.ghostvlad import SpeakerNetwork, additive_margin_loss, network_input

logger = logging.getLogger(__name__)

CROP_SAMPLES = 20_480
MARGIN = 0.4


@dataclass(frozen=True)
class NetworkTraining:
    """Settings for :func:`train_network`.

    Args:
        width: Channels of the network's first stage.
        epochs: An epoch takes one 1.28 s crop for each clip.
        batch_size: Crops in a step.
        learning_rate: Peak of a one-cycle schedule for AdamW.
        weight_decay: AdamW's.
        speeds: A speaker played at each speed counts as another speaker, which multiplies a small corpus.
        degraded_share: Share of the crops heard through a random microphone.
    """

    width: int = 16
    epochs: int = 100
    batch_size: int = 250
    learning_rate: float = 4e-3
    weight_decay: float = 0.5
    speeds: tuple[float, ...] = (0.8, 0.9, 1.0, 1.1, 1.2)
    degraded_share: float = 0.5


class _Crops:
    """Draws augmented crops, on the device that trains."""

    def __init__(
        self,
        clips: Sequence[np.ndarray],
        speakers: np.ndarray,
        settings: NetworkTraining,
        generator: torch.Generator,
    ) -> None:
        self.settings, self.generator, self.device = settings, generator, generator.device
        speech = [speech_only(clip).astype(np.float16) for clip in clips]
        self.samples = torch.from_numpy(np.concatenate(speech)).to(self.device)
        self.lengths = torch.tensor([len(clip) for clip in speech], device=self.device)
        self.starts = self.lengths.cumsum(0) - self.lengths
        self.speakers = torch.from_numpy(speakers).to(self.device)

    def _integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self.generator, device=self.device)

    def draw(self) -> tuple[Tensor, Tensor]:
        """Return network inputs ``[batch, T, bands]`` and their classes."""
        speeds = self.settings.speeds
        count = max(2, self.settings.batch_size // len(speeds))
        waves, classes = [], []
        for variant, speed in enumerate(speeds):
            rows = self._integers(len(self.lengths), count)
            steps = self._integers(1 << 30, count, 1) + torch.arange(
                round(CROP_SAMPLES * speed), device=self.device
            )
            crops = self.samples[self.starts[rows, None] + steps % self.lengths[rows, None]].float()
            waves.append(torch.fft.irfft(torch.fft.rfft(crops), CROP_SAMPLES))
            classes.append(self.speakers[rows] * len(speeds) + variant)
        order = torch.rand(count * len(speeds), generator=self.generator, device=self.device).argsort()
        batch = torch.cat(waves)[order]
        if degraded := round(self.settings.degraded_share * len(batch)):
            batch[:degraded] = random_channels(batch[:degraded], self.generator)
        return self._masked(self._masked(network_input(batch), 1, 16), 2, 8), torch.cat(classes)[order]

    def _masked(self, x: Tensor, dim: int, widest: int) -> Tensor:
        """Blank one random run of frames or bands in each crop."""
        offsets = torch.arange(x.shape[dim], device=self.device) - self._integers(x.shape[dim], len(x), 1)
        hidden = (offsets >= 0) & (offsets < self._integers(widest, len(x), 1))
        return x.masked_fill(hidden.unsqueeze(3 - dim), 0.0)


def train_network(
    clips: Sequence[np.ndarray],
    speakers: Sequence[str] | np.ndarray,
    settings: NetworkTraining,
    seed: int = 0,
    device: str = "cpu",
) -> SpeakerNetwork:
    """Return a network, on the CPU, trained on 16 kHz clips and their speakers."""
    names, codes = np.unique(speakers, return_inverse=True)
    crops = _Crops(clips, codes, settings, torch.Generator(device).manual_seed(seed))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = SpeakerNetwork(settings.width).to(device)
        classes = 0.1 * torch.randn(len(names) * len(settings.speeds), network.out_channels)
    network.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    classes = classes.to(device).requires_grad_()
    steps = max(10, settings.epochs * len(clips) // settings.batch_size)
    optimiser = torch.optim.AdamW(
        [*network.parameters(), classes], weight_decay=settings.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, settings.learning_rate, steps, pct_start=0.15)
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    for step in tracked(range(steps), "Training the speaker network"):
        x, target = crops.draw()
        with torch.autocast(x.device.type, torch.bfloat16, enabled=x.is_cuda or has_bfloat16):
            embeddings = network(x)
        # The full margin from the first step can stall a network that cannot yet tell voices apart.
        loss = additive_margin_loss(
            embeddings.float(), classes, target, margin=MARGIN * min(1, 4 * step / steps)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if (step + 1) % (steps // 5) == 0:
            logger.info("Speaker network: step %d of %d, loss %.2f", step + 1, steps, loss.item())
    return network.cpu().eval()
