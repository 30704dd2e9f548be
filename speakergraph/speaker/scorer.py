"""What every subsystem does: describe clips, build a speaker's model from descriptions, and score probes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from speakergraph.speaker.front_end import Features

Clips = Sequence[Features] | np.ndarray
Arrays = dict[str, np.ndarray]


class Scorer(ABC):
    """A fitted subsystem.

    Attributes:
        needs_norm: Whether its scores mean nothing until a cohort has normalised them.
        least_deviation: The least that impostors' scores are taken to vary.
    """

    needs_norm = True
    least_deviation = 0.0

    @abstractmethod
    def describe(self, clips: Clips) -> Tensor:
        """``[N, d]``: what an enrolment keeps of each clip."""

    @abstractmethod
    def model(self, descriptions: Tensor) -> Tensor:
        """One speaker's model, ``[m]``."""

    @abstractmethod
    def scores(self, models: Tensor, probes: Clips) -> Tensor:
        """``[M, N]``, for models ``[M, m]``."""

    @abstractmethod
    def arrays(self) -> Arrays:
        """All that it has learnt."""
