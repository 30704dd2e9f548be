"""The subsystems. Each describes clips, builds a speaker's model from descriptions, and scores probes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.matmul import linear
from speakergraph.speaker.development import Development
from speakergraph.speaker.front_end import Features
from speakergraph.speaker.mixture import TOP_GAUSSIANS, AdaptedModels, Mixture, fit_on_clips, map_shifts
from speakergraph.speaker.settings import EMBEDDING, NORMALISED, PLAIN, Preset
from speakergraph.speaker.svm import cohort_svm
from speakergraph.voice.subspace import (
    Whitening,
    channel_directions,
    emotion_residuals,
    principal_directions,
    project_out,
)

MODEL_RELEVANCE, SUPERVECTOR_RELEVANCE = 16.0, 1.0
SVM_COHORT_CLIPS = 480
COSINE_COMPONENTS = 64
PIECE_FRAMES, MOST_PIECES = 50, 40
State = dict[str, Tensor]
Clips = Sequence[Features] | np.ndarray


class Backgrounds:
    """Fits each UBM once, however many scorers use it."""

    def __init__(self, development: Development, seed: int, device: str) -> None:
        self._clips, _ = development.with_copies()
        self._seed, self._device = seed, device
        self._fitted: dict[tuple[str, int], State] = {}

    def state(self, view: str, components: int) -> State:
        if (view, components) not in self._fitted:
            ubm = fit_on_clips([clip[view] for clip in self._clips], components, self._seed, self._device)
            self._fitted[view, components] = {
                "weights": ubm.weights,
                "means": ubm.means,
                "variances": ubm.variances,
            }
        return self._fitted[view, components]


class Scorer:
    """A subsystem. All that it learns is in ``state``."""

    def __init__(self, name: str, preset: Preset, state: State | None = None) -> None:
        self.name, self.preset, self.state = name, preset, state or {}

    @property
    def view(self) -> str:
        """Which of the front end's views it reads."""
        return self.preset.frames

    def fit(self, development: Development, backgrounds: Backgrounds) -> None:
        self.state |= backgrounds.state(self.view, self.preset.components)

    def describe(self, clips: Clips) -> Tensor:
        """``[N, d]``: what an enrolment keeps of each clip."""
        raise NotImplementedError

    def model(self, descriptions: Tensor) -> Tensor:
        """One speaker's model, ``[m]``."""
        raise NotImplementedError

    def scores(self, models: Tensor, probes: Clips) -> Tensor:
        """``[M, N]``, for models ``[M, m]``."""
        raise NotImplementedError

    def likeness(self, clips: Clips) -> Tensor:
        """The mean cosine between half-second pieces of one speaker's clips; 0 where it cannot be measured.

        It is small on the training recordings' kind. A microphone or room that is new to the system adds
        one offset to every piece, and then to every impostor as well.
        """
        if self.view == EMBEDDING:
            return torch.zeros(())
        frames = np.concatenate([clip[self.view] for clip in clips])
        starts = range(0, len(frames) - PIECE_FRAMES + 1, max(PIECE_FRAMES, len(frames) // MOST_PIECES))
        if (count := len(starts)) < 2:
            return torch.zeros(())
        pieces = [{self.view: frames[start : start + PIECE_FRAMES]} for start in starts]
        vectors = functional.normalize(self._with_channel(pieces))
        # count + 1 in place of count shrinks the noisy estimate of few pieces.
        return (vectors.sum(0).square().sum() - count) / ((count + 1) * (count - 1))

    def _with_channel(self, clips: Clips) -> Tensor:
        """``[N, d]``: vectors from which no channel has been removed."""
        return self._supervectors(clips)

    @cached_property
    def _ubm(self) -> Mixture:
        return Mixture(self.state["weights"], self.state["means"], self.state["variances"])

    def _supervectors(self, clips: Clips) -> Tensor:
        ubm = self._ubm
        return torch.stack(
            [ubm.supervectors(ubm.statistics(clip[self.view]), SUPERVECTOR_RELEVANCE) for clip in clips]
        )


class LikelihoodRatio(Scorer):
    """The GMM-UBM system, with top-C scoring."""

    def describe(self, clips: Clips) -> Tensor:
        return torch.stack([self._ubm.statistics(clip[self.view]).flatten() for clip in clips])

    def model(self, descriptions: Tensor) -> Tensor:
        return map_shifts(descriptions.sum(0).view(len(self._ubm.weights), -1), MODEL_RELEVANCE).flatten()

    def scores(self, models: Tensor, probes: Clips) -> Tensor:
        adapted = AdaptedModels(self._ubm, models.unflatten(1, self._ubm.means.shape))
        return torch.stack(
            [adapted.likelihood_ratios(probe[self.view], TOP_GAUSSIANS) for probe in probes], 1
        )


class SupervectorSVM(Scorer):
    """One SVM for each speaker against an impostor cohort; after EAP, if its name says so."""

    def fit(self, development: Development, backgrounds: Backgrounds) -> None:
        super().fit(development, backgrounds)
        self.state["directions"] = torch.zeros(0, self._ubm.means.numel())
        if self.name == "svm-eap":
            speakers = (development[development.speakers == name] for name in np.unique(development.speakers))
            is_labelled = len(np.unique(development.emotions)) > 1
            residuals = [
                emotion_residuals(
                    self._supervectors(own.features), own.speakers, own.emotions if is_labelled else None
                )
                for own in speakers
            ]
            self.state["directions"], _ = principal_directions(torch.cat(residuals), self.preset.eap_rank)
        self.state["cohort"] = self.describe(self.impostors(development)).half()

    def impostors(self, development: Development) -> list[Features]:
        return list(development.halves()[0].sample(SVM_COHORT_CLIPS).features)

    @cached_property
    def _cohort(self) -> tuple[Tensor, Tensor]:
        cohort = self.state["cohort"].float()
        return cohort, linear(cohort, cohort)

    def describe(self, clips: Clips) -> Tensor:
        return project_out(self._supervectors(clips), self.state["directions"])

    def model(self, descriptions: Tensor) -> Tensor:
        return cohort_svm(descriptions, *self._cohort)

    def scores(self, models: Tensor, probes: Clips) -> Tensor:
        # The weights are sums of projected vectors, so the probes need no projection.
        return linear(models[:, :-1].contiguous(), self._supervectors(probes)) + models[:, -1:]


class Cosine(Scorer):
    """Cosine of a small supervector or one row of an embedding, once whitened and rid of the channel."""

    @property
    def view(self) -> str:
        return {"supervector": PLAIN, "normalised-supervector": NORMALISED}.get(self.name, EMBEDDING)

    def fit(self, development: Development, backgrounds: Backgrounds) -> None:
        clips, speakers = development.with_copies()
        if self.view == EMBEDDING:
            rank, ridge, standardise = 500, 0.1, True
        else:
            rank, ridge, standardise = 300, 1.0, False
            self.state |= backgrounds.state(self.view, COSINE_COMPONENTS)
        vectors = self._vectors(clips)
        whitening = Whitening.fit(vectors, speakers, rank, ridge, standardise)
        clean, degraded = whitening(vectors).tensor_split([len(development)])
        channels = channel_directions(clean[development.degraded.astype(bool)], degraded)
        self.state |= vars(whitening) | {"channel_directions": channels}

    def _vectors(self, clips: Clips) -> Tensor:
        if self.view != EMBEDDING:
            return self._supervectors(clips)
        row = int(self.name.removeprefix("encoder-"))
        return torch.from_numpy(np.stack([clip[EMBEDDING][row] for clip in clips])).float()

    def _with_channel(self, clips: Clips) -> Tensor:
        whitening = Whitening(*(self.state[part] for part in ("centre", "scale", "directions", "share")))
        return whitening(self._vectors(clips))

    def describe(self, clips: Clips) -> Tensor:
        return functional.normalize(project_out(self._with_channel(clips), self.state["channel_directions"]))

    def model(self, descriptions: Tensor) -> Tensor:
        return functional.normalize(descriptions.mean(0), dim=0)

    def scores(self, models: Tensor, probes: Clips) -> Tensor:
        return linear(models, self.describe(probes))


def make_scorer(name: str, preset: Preset, state: State | None = None) -> Scorer:
    kinds: dict[str, type[Scorer]] = {
        "gmm-ubm": LikelihoodRatio,
        "svm": SupervectorSVM,
        "svm-eap": SupervectorSVM,
    }
    return kinds.get(name, Cosine)(name, preset, state)
