"""The trained subsystems, built from the public estimators :class:`GMMUBM` and :class:`EAP`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.matmul import linear
from speakergraph.speaker.calibration import ENOUGH_SPEAKERS
from speakergraph.speaker.development import Development
from speakergraph.speaker.eap import EAP
from speakergraph.speaker.gmm import GMMUBM, fit_on_clips
from speakergraph.speaker.mixture import TOP_GAUSSIANS
from speakergraph.speaker.ready import READY, WITH_EAP, ReadyCosine
from speakergraph.speaker.scorer import Arrays, Clips, Scorer
from speakergraph.speaker.settings import EMBEDDING, NORMALISED, PLAIN, Preset
from speakergraph.speaker.svm import cohort_svm
from speakergraph.voice.subspace import Whitening, channel_directions, project_out

MODEL_RELEVANCE, SUPERVECTOR_RELEVANCE = 16.0, 1.0
SVM_COHORT_CLIPS = 480
COSINE_COMPONENTS = 64
CAMPPLUS_EAP_RANK = 4
LEAST_COSINE_DEVIATION = 0.08


class Training:
    """What scorers are fitted on. Each UBM is fitted once, however many use it."""

    def __init__(self, development: Development, preset: Preset, seed: int, device: str) -> None:
        self.development, self.preset, self._seed, self._device = development, preset, seed, device
        self._fitted: dict[tuple[str, int], Arrays] = {}

    def ubm(self, view: str, components: int) -> Arrays:
        if (view, components) not in self._fitted:
            frames = [clip[view] for clip in self.development.with_copies()[0]]
            self._fitted[view, components] = _ubm_arrays(
                fit_on_clips(frames, components, self._seed, self._device)
            )
        return self._fitted[view, components]


def _ubm_arrays(ubm: GMMUBM) -> Arrays:
    return {"weights": ubm.weights_, "means": ubm.means_, "variances": ubm.covariances_}


def _ubm(arrays: Arrays, relevance: float) -> GMMUBM:
    return GMMUBM.from_parameters(
        arrays["weights"], arrays["means"], arrays["variances"], relevance=relevance
    )


@dataclass
class Supervectors:
    """The MAP supervectors of one view's frames."""

    view: str
    ubm: GMMUBM

    @classmethod
    def of(cls, view: str, arrays: Arrays) -> Self:
        return cls(view, _ubm(arrays, SUPERVECTOR_RELEVANCE))

    def __call__(self, clips: Clips) -> np.ndarray:
        return self.ubm.supervectors([clip[self.view] for clip in clips])

    def arrays(self) -> Arrays:
        return _ubm_arrays(self.ubm)


@dataclass
class Embeddings:
    """One row of the encoder's output, perhaps after EAP."""

    row: int
    eap: EAP | None = None

    def __call__(self, clips: Clips) -> np.ndarray:
        vectors = np.stack([clip[EMBEDDING][self.row] for clip in clips]).astype(np.float32)
        return vectors if self.eap is None else self.eap.transform(vectors)

    def arrays(self) -> Arrays:
        return {} if self.eap is None else {"eap": self.eap.components_}


def _fit_eap(vectors: Callable[[Clips], np.ndarray], development: Development, rank: int) -> EAP:
    """With no emotions this is NAP."""
    if len(np.unique(development.emotions)) < 2:
        return EAP(rank).fit(vectors(development.features), development.speakers)
    # EAP needs only each speaker's mean for each emotion, which is far less to hold than every supervector.
    cells, cell = np.unique(
        np.stack([development.speakers, development.emotions], 1), axis=0, return_inverse=True
    )
    means = [vectors(development.features[cell.ravel() == number]).mean(0) for number in range(len(cells))]
    return EAP(rank).fit(np.stack(means), *cells.T)


@dataclass
class LikelihoodRatio(Scorer):
    """The GMM-UBM system, with top-C scoring. A model is its means' shifts."""

    view: str
    ubm: GMMUBM

    @classmethod
    def fit(cls, training: Training) -> Self:
        return cls.load(training.preset, training.ubm(training.preset.frames, training.preset.components))

    @classmethod
    def load(cls, preset: Preset, arrays: Arrays) -> Self:
        return cls(preset.frames, _ubm(arrays, MODEL_RELEVANCE))

    def describe(self, clips: Clips) -> Tensor:
        return torch.from_numpy(self.ubm.statistics([clip[self.view] for clip in clips])).flatten(1)

    def model(self, descriptions: Tensor) -> Tensor:
        return torch.from_numpy(
            self.ubm.shifts(descriptions.sum(0).view(self.ubm.n_components, -1))
        ).flatten()

    def scores(self, models: Tensor, probes: Clips) -> Tensor:
        means = self.ubm.shifted_means(models.unflatten(1, self.ubm.means_.shape).numpy())
        frames = [probe[self.view] for probe in probes]
        return torch.from_numpy(self.ubm.likelihood_ratios(frames, means, TOP_GAUSSIANS)).T

    def arrays(self) -> Arrays:
        return _ubm_arrays(self.ubm)


@dataclass
class SupervectorSVM(Scorer):
    """One SVM for each speaker, against a ``cohort`` of impostors' supervectors, after EAP of any rank."""

    supervectors: Supervectors
    eap: EAP
    cohort: np.ndarray

    @classmethod
    def fit(cls, training: Training, with_eap: bool = False) -> Self:
        preset, development = training.preset, training.development
        supervectors = Supervectors.of(preset.frames, training.ubm(preset.frames, preset.components))
        cohort = supervectors(development.halves()[0].sample(SVM_COHORT_CLIPS).features)
        eap = (
            _fit_eap(supervectors, development, preset.eap_rank)
            if with_eap
            else EAP.from_components(cohort[:0])
        )
        return cls(supervectors, eap, eap.transform(cohort).astype(np.float16))

    @classmethod
    def load(cls, preset: Preset, arrays: Arrays) -> Self:
        eap = EAP.from_components(arrays["directions"])
        return cls(Supervectors.of(preset.frames, arrays), eap, arrays["cohort"])

    @cached_property
    def _cohort_and_gram(self) -> tuple[Tensor, Tensor]:
        cohort = torch.tensor(self.cohort).float()
        return cohort, linear(cohort, cohort)

    def describe(self, clips: Clips) -> Tensor:
        return torch.from_numpy(self.eap.transform(self.supervectors(clips)))

    def model(self, descriptions: Tensor) -> Tensor:
        return cohort_svm(descriptions, *self._cohort_and_gram)

    def scores(self, models: Tensor, probes: Clips) -> Tensor:
        # The weights are sums of projected vectors, so the probes need no projection.
        return (
            linear(models[:, :-1].contiguous(), torch.from_numpy(self.supervectors(probes))) + models[:, -1:]
        )

    def arrays(self) -> Arrays:
        return self.supervectors.arrays() | {"directions": self.eap.components_, "cohort": self.cohort}


@dataclass
class WhitenedCosine(Scorer):
    """The cosine of supervectors or embeddings, once whitened and rid of the ``channels``' directions."""

    vectors: Supervectors | Embeddings
    whitening: Whitening
    channels: Tensor
    least_deviation: float = 0.0

    @classmethod
    def fit(
        cls,
        vectors: Supervectors | Embeddings,
        development: Development,
        rank: int,
        ridge: float,
        standardise: bool,
    ) -> Self:
        clips, speakers = development.with_copies()
        x = torch.from_numpy(vectors(clips))
        whitening = Whitening.fit(x, speakers, rank, ridge, standardise)
        clean, degraded = whitening(x).tensor_split([len(development)])
        channels = channel_directions(clean[development.degraded.astype(bool)], degraded)
        # Whitening all but collapses the clips of a few speakers, and Z-norm would divide by their spread.
        is_small = len(set(speakers)) < ENOUGH_SPEAKERS
        return cls(vectors, whitening, channels, LEAST_COSINE_DEVIATION * is_small)

    @classmethod
    def load(cls, vectors: Supervectors | Embeddings, arrays: Arrays) -> Self:
        whitening = Whitening(*(torch.tensor(arrays[part.name]) for part in fields(Whitening)))
        channels, least = torch.tensor(arrays["channel_directions"]), arrays.get("least_deviation", [0])
        return cls(vectors, whitening, channels, float(least[0]))

    def describe(self, clips: Clips) -> Tensor:
        whitened = self.whitening(torch.from_numpy(self.vectors(clips)))
        return functional.normalize(project_out(whitened, self.channels))

    def model(self, descriptions: Tensor) -> Tensor:
        return functional.normalize(descriptions.mean(0), dim=0)

    def scores(self, models: Tensor, probes: Clips) -> Tensor:
        return linear(models, self.describe(probes))

    def arrays(self) -> Arrays:
        tensors = vars(self.whitening) | {"channel_directions": self.channels}
        if self.least_deviation:
            tensors["least_deviation"] = torch.tensor([self.least_deviation], dtype=torch.float64)
        return self.vectors.arrays() | {name: tensor.numpy() for name, tensor in tensors.items()}


class Recipe(NamedTuple):
    """How a scorer is fitted, how it is rebuilt from its arrays, and which view of a clip it reads.

    A view of None is the preset's ``frames``.
    """

    fit: Callable[[Training], Scorer]
    load: Callable[[Preset, Arrays], Scorer]
    view: str | None = None


def _supervector_cosine(view: str) -> Recipe:
    def fit(training: Training) -> Scorer:
        supervectors = Supervectors.of(view, training.ubm(view, COSINE_COMPONENTS))
        return WhitenedCosine.fit(supervectors, training.development, rank=300, ridge=1.0, standardise=False)

    return Recipe(fit, lambda _, arrays: WhitenedCosine.load(Supervectors.of(view, arrays), arrays), view)


def _embedding_cosine(row: int) -> Recipe:
    def fit(training: Training) -> Scorer:
        return WhitenedCosine.fit(
            Embeddings(row), training.development, rank=500, ridge=0.1, standardise=True
        )

    return Recipe(fit, lambda _, arrays: WhitenedCosine.load(Embeddings(row), arrays), EMBEDDING)


def _campplus_eap() -> Recipe:
    def fit(training: Training) -> Scorer:
        eap = _fit_eap(Embeddings(0), training.development, CAMPPLUS_EAP_RANK)
        return WhitenedCosine.fit(
            Embeddings(0, eap), training.development, rank=500, ridge=1.0, standardise=False
        )

    def load(_: Preset, arrays: Arrays) -> Scorer:
        return WhitenedCosine.load(Embeddings(0, EAP.from_components(arrays["eap"])), arrays)

    return Recipe(fit, load, EMBEDDING)


# By the names under which scorers are stored.
RECIPES = {
    "gmm-ubm": Recipe(LikelihoodRatio.fit, LikelihoodRatio.load),
    "svm": Recipe(SupervectorSVM.fit, SupervectorSVM.load),
    "svm-eap": Recipe(lambda training: SupervectorSVM.fit(training, with_eap=True), SupervectorSVM.load),
    "supervector": _supervector_cosine(PLAIN),
    "normalised-supervector": _supervector_cosine(NORMALISED),
    "encoder-0": _embedding_cosine(0),
    "encoder-1": _embedding_cosine(1),
    READY: Recipe(lambda _: ReadyCosine(), lambda *_: ReadyCosine(), EMBEDDING),
    WITH_EAP: _campplus_eap(),
}


def views_of(names: list[str], preset: Preset) -> list[str]:
    return sorted({RECIPES[name].view or preset.frames for name in names})
