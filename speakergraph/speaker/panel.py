"""Several scorers with their cohorts, giving normalised scores that can be fused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from speakergraph.speaker.development import Development
from speakergraph.speaker.front_end import Features
from speakergraph.speaker.norms import e_norm, impostor_moments, t_norm
from speakergraph.speaker.scorers import Backgrounds, Clips, Scorer, SupervectorSVM, make_scorer
from speakergraph.speaker.settings import Preset

COHORT_CLIPS = 240
MOST_COHORT_MODELS = 200
PROBES_AT_ONCE = 512
# One speaker: for each scorer, its "clips" (descriptions), "model", "moments", and the "likeness" of
# the clips last added, keyed as "scorer/part".
Enrolment = dict[str, Tensor]


@dataclass
class Panel:
    """Fitted scorers.

    Args:
        scorers: Each keeps the models for T-norm in its state, if the preset uses it.
        cohort: Impostor clips, for Z-norm and E-Norm.
        cohort_emotions: Their emotions, empty where unknown.
    """

    scorers: list[Scorer]
    cohort: list[Features]
    cohort_emotions: list[str]

    @classmethod
    def fit(
        cls,
        names: Sequence[str],
        preset: Preset,
        development: Development,
        seed: int = 0,
        device: str = "cpu",
    ) -> "Panel":
        backgrounds, others = Backgrounds(development, seed, device), development.halves()[1]
        scorers = [make_scorer(name, preset) for name in names]
        for scorer in scorers:
            scorer.fit(development, backgrounds)
            if preset.t_norm:
                pool = others if isinstance(scorer, SupervectorSVM) else development
                groups = pool.enrolment_rows()[:MOST_COHORT_MODELS]
                models = [scorer.model(scorer.describe(pool.features[rows])) for rows in groups]
                scorer.state["cohort_models"] = torch.stack(models)
        cohort = others.sample(COHORT_CLIPS)
        return cls(scorers, list(cohort.features), cohort.emotions.tolist())

    @property
    def names(self) -> list[str]:
        return [scorer.name for scorer in self.scorers]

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
        for scorer in self.scorers:
            key = f"{scorer.name}/clips"
            described = [scorer.describe(clips) for clips in speakers]
            for place, old in enumerate(earlier):
                if old:
                    described[place] = torch.cat([old[key], described[place]])
            models = torch.stack([scorer.model(descriptions) for descriptions in described])
            impostors = scorer.scores(models, self.cohort)
            moments = impostor_moments(impostors, self._codes(self.cohort_emotions), len(self.emotions))
            likeness = [scorer.likeness(clips) for clips in speakers]
            keys = [f"{scorer.name}/{part}" for part in ("clips", "model", "moments", "likeness")]
            for enrolment, *parts in zip(enrolments, described, models, moments, likeness, strict=True):
                enrolment.update(zip(keys, parts, strict=True))
        return enrolments

    def scores(
        self,
        enrolments: Sequence[Enrolment],
        probes: Clips,
        emotions: Sequence[Sequence[str] | None] = (None,),
    ) -> np.ndarray:
        """Return normalised scores, ``[labellings, scorers, M, N]``.

        Args:
            enrolments: ``M`` speakers.
            probes: ``N`` clips.
            emotions: Labellings of the probes for E-Norm. None gives the preset's T-norm or Z-norm.
        """
        result = torch.empty(len(emotions), len(self.scorers), len(enrolments), len(probes))
        for place, scorer in enumerate(self.scorers):
            models, moments = (
                torch.stack([enrolment[f"{scorer.name}/{part}"] for enrolment in enrolments])
                for part in ("model", "moments")
            )
            models = torch.cat([models, scorer.state.get("cohort_models", models[:0])])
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

    def arrays(self) -> dict[str, np.ndarray]:
        states = {
            f"{s.name}/{part}": tensor.numpy() for s in self.scorers for part, tensor in s.state.items()
        }
        views = sorted({scorer.view for scorer in self.scorers})
        clips = {f"cohort {row}/{view}": clip[view] for row, clip in enumerate(self.cohort) for view in views}
        return states | clips

    @classmethod
    def from_arrays(
        cls,
        names: Sequence[str],
        preset: Preset,
        cohort_emotions: list[str],
        arrays: Mapping[str, np.ndarray],
    ) -> "Panel":
        owners: dict[str, dict[str, np.ndarray]] = {}
        for key, array in arrays.items():
            owner, part = key.split("/")
            owners.setdefault(owner, {})[part] = array
        scorers = [
            make_scorer(name, preset, {part: torch.tensor(array) for part, array in owners[name].items()})
            for name in names
        ]
        return cls(scorers, [owners[f"cohort {row}"] for row in range(len(cohort_emotions))], cohort_emotions)
