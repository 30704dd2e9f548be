"""CAM++'s cosine, set against what strangers reach with as much speech and bandwidth. It needs no training.

``scripts/speaker_studies.py ready`` measures the constants; docs/verification-results.md has the figures.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.matmul import linear
from speakergraph.speaker.scorer import Arrays, Clips, Scorer
from speakergraph.speaker.settings import EMBEDDING, QUALITY

READY, WITH_EAP = CAMPPLUS_SCORERS = "campplus", "campplus-eap"
# Strangers' cosines pass BASE + (SLOPE + NARROW_SLOPE * narrowness) * reliability at most once in a hundred.
BASE, SLOPE, NARROW_SLOPE = 0.235, 0.45, 0.19
HALF_RELIABLE_SECONDS = 1.0
# Scores are in deviations of strangers' cosines, with the threshold at a normal distribution's 1% point.
DEVIATION, THRESHOLD, TAIL, FALSE_ACCEPT_RATE = 0.11, 2.33, 0.35, 0.01


def reliability(seconds: Tensor) -> Tensor:
    """How far an embedding follows the voice and not chance. Chance lowers every cosine, a stranger's too."""
    return (seconds / (seconds + HALF_RELIABLE_SECONDS)).sqrt()


class ReadyCosine(Scorer):
    """Descriptions and models are a unit embedding, then the seconds of speech and their narrowness."""

    needs_norm = False

    def describe(self, clips: Clips) -> Tensor:
        return torch.from_numpy(np.stack([np.append(clip[EMBEDDING], clip[QUALITY]) for clip in clips]))

    def model(self, descriptions: Tensor) -> Tensor:
        vectors, seconds, narrowness = descriptions[:, :-2], descriptions[:, -2], descriptions[:, -1]
        quality = torch.stack([seconds.sum(), narrowness.mean()])
        return torch.cat([functional.normalize(vectors.mean(0), dim=0), quality])

    def scores(self, models: Tensor, probes: Clips) -> Tensor:
        described = self.describe(probes)
        cosines = linear(models[:, :-2].contiguous(), described[:, :-2].contiguous())
        reliable = reliability(models[:, -2, None]) * reliability(described[:, -2])
        # A missing band makes voices alike only if both sides miss it.
        narrowness = torch.minimum(models[:, -1, None], described[:, -1])
        return THRESHOLD + (cosines - BASE - (SLOPE + NARROW_SLOPE * narrowness) * reliable) / DEVIATION

    def arrays(self) -> Arrays:
        return {}
