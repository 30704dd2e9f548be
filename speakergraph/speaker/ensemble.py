"""Several scorers with their cohorts, giving normalised scores that can be fused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from speakergraph.speaker.front_end import Features
from speakergraph.speaker.norms import e_norm, impostor_moments, t_norm
from speakergraph.speaker.scorer import Arrays, Clips, Scorer

PROBES_AT_ONCE = 512
# One speaker. For each scorer it has "clips" (descriptions), "model" and "moments", keyed as "scorer/part".
Enrolment = dict[str, Tensor]
Labelling = Sequence[str] | None


@dataclass
class Ensemble:
    """Fitted scorers.

    Args:
        scorers: By name.
        cohort_models: For T-norm, each scorer's models of other speakers.
        cohort: Impostor clips, for Z-norm and E-Norm.
        cohort_emotions: Their emotions, empty where unknown.
    """

    scorers: dict[str, Scorer]
    cohort_models: dict[str, Tensor] = field(default_factory=dict)
    cohort: list[Features] = field(default_factory=list)
    cohort_emotions: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return list(self.scorers)

    @property
    def emotions(self) -> list[str]:
        """The emotions that E-Norm knows."""
        return sorted(set(self.cohort_emotions) - {""})

    def _codes(self, emotions: Sequence[str]) -> Tensor:
        number = {emotion: code for code, emotion in enumerate(self.emotions)}
        return torch.tensor([number.get(emotion, -1) for emotion in emotions])

    def enrol(self, speakers: Sequence[Clips], earlier: Sequence[Enrolment | None] = ()) -> list[Enrolment]:
        """Build an enrolment from each speaker's clips, and those of their ``earlier`` one if it is given."""
        enrolments: list[Enrolment] = [{} for _ in speakers]
        for name, scorer in self.scorers.items():
            described = [scorer.describe(clips) for clips in speakers]
            for place, old in enumerate(earlier):
                if old:
                    described[place] = torch.cat([old[f"{name}/clips"], described[place]])
            models = torch.stack([scorer.model(descriptions) for descriptions in described])
            parts: dict[str, Sequence[Tensor] | Tensor] = {"clips": described, "model": models}
            if scorer.needs_norm:
                impostors, emotions = scorer.scores(models, self.cohort), self._codes(self.cohort_emotions)
                parts["moments"] = moments = impostor_moments(impostors, emotions, len(self.emotions))
                moments[..., 1].clamp_(min=scorer.least_deviation)
            for place, enrolment in enumerate(enrolments):
                enrolment |= {f"{name}/{part}": values[place] for part, values in parts.items()}
        return enrolments

    def scores(
        self, enrolments: Sequence[Enrolment], probes: Clips, emotions: Sequence[Labelling] = (None,)
    ) -> np.ndarray:
        """Return normalised scores, ``[labellings, scorers, M, N]``.

        Args:
            enrolments: ``M`` speakers.
            probes: ``N`` clips.
            emotions: Labellings of the probes for E-Norm. None gives the preset's T-norm or Z-norm.
        """
        result = torch.empty(len(emotions), len(self.scorers), len(enrolments), len(probes))
        for place, (name, scorer) in enumerate(self.scorers.items()):
            models = torch.stack([enrolment[f"{name}/model"] for enrolment in enrolments])
            if not scorer.needs_norm:
                result[:, place] = scorer.scores(models, probes)
                continue
            moments = torch.stack([enrolment[f"{name}/moments"] for enrolment in enrolments])
            models = torch.cat([models, self.cohort_models.get(name, models[:0])])
            for first in range(0, len(probes), PROBES_AT_ONCE):
                chunk = slice(first, first + PROBES_AT_ONCE)
                raw, cohort = scorer.scores(models, probes[chunk]).tensor_split([len(enrolments)])
                for kind, labels in enumerate(emotions):
                    norms = [t_norm(raw, cohort)] if len(cohort) else []
                    if labels is not None or not norms:
                        codes = self._codes([""] * raw.shape[1] if labels is None else labels[chunk])
                        norms.append(e_norm(raw, moments, codes))
                    result[kind, place, :, chunk] = sum(norms) / len(norms)
        return result.numpy()

    def arrays(self) -> dict[str, Arrays]:
        """All that it has learnt, by scorer and then by cohort clip. A fingerprint depends on this order."""
        owners: dict[str, Arrays] = {name: dict(scorer.arrays()) for name, scorer in self.scorers.items()}
        for name, models in self.cohort_models.items():
            owners[name]["cohort_models"] = models.numpy()
        return owners | {f"cohort {row}": dict(sorted(clip.items())) for row, clip in enumerate(self.cohort)}

    @classmethod
    def from_arrays(
        cls, scorers: dict[str, Scorer], cohort_emotions: list[str], owners: Mapping[str, Arrays]
    ) -> "Ensemble":
        models = {
            name: torch.tensor(parts["cohort_models"])
            for name, parts in owners.items()
            if "cohort_models" in parts
        }
        return cls(
            scorers, models, [owners[f"cohort {row}"] for row in range(len(cohort_emotions))], cohort_emotions
        )
