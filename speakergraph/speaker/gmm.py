"""The GMM-UBM as a scikit-learn estimator."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from speakergraph.speaker.mixture import AdaptedModels, Mixture, fit_mixture, map_shifts

FLOATS = [np.float64, np.float32, np.float16]
SHORT_CLIP_FRAMES = 10_000
LEAST_FRAMES_PER_GAUSSIAN = 100


class GMMUBM(DensityMixin, BaseEstimator):
    """A diagonal universal background model, with MAP-adapted means (Reynolds et al. 2000).

    Args:
        n_components: Gaussians, ``K``.
        relevance: MAP relevance factor: the frames at which a mean moves half way to the data.
        max_iter: Most EM passes over all frames.
        tol: EM stops when the mean log-likelihood gains less than this.
        random_state: Seed of the start.
        device: Where EM and scoring run, such as ``"cuda"``. Frames stay where they are, and go in chunks.

    Attributes:
        weights_: ``[K]``.
        means_: ``[K, D]``.
        covariances_: ``[K, D]``, the variances.
        lower_bounds_: Mean log-likelihood before each pass.
        n_iter_: Passes made.
        converged_: Whether EM stopped before ``max_iter``.
    """

    def __init__(
        self,
        n_components: int = 256,
        *,
        relevance: float = 16.0,
        max_iter: int = 50,
        tol: float = 1e-2,
        random_state: int | np.random.RandomState | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.relevance = relevance
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit on frames ``[T, D]``, which are not copied and may be memory-mapped."""
        for name in ("n_components", "max_iter", "relevance"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)!r}.")
        frames = validate_data(self, X, dtype=FLOATS)
        seed = check_random_state(self.random_state).randint(1 << 31)
        mixture, self.lower_bounds_, self.converged_ = fit_mixture(
            frames, self.n_components, max_iter=self.max_iter, tol=self.tol, seed=seed, device=self.device
        )
        self.weights_, self.means_, self.covariances_ = (
            part.cpu().numpy() for part in (mixture.weights, mixture.means, mixture.variances)
        )
        self.n_iter_ = len(self.lower_bounds_)
        if not self.converged_:
            message = f"EM had not settled after {self.max_iter} passes. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @classmethod
    def from_parameters(
        cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, **settings: Any
    ) -> Self:
        """Return a fitted model with these ``weights_``, ``means_`` and ``covariances_``."""
        self = cls(len(weights), **settings)
        self.weights_, self.means_, self.covariances_ = weights, means, covariances
        self.n_features_in_ = means.shape[1]
        return self

    def _tensor(self, array: ArrayLike, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=self.device)

    def _mixture(self) -> Mixture:
        check_is_fitted(self)
        parts = (self.weights_, self.means_, self.covariances_)
        return Mixture(*(self._tensor(part, torch.float64) for part in parts))

    def _frames(self, X: ArrayLike) -> np.ndarray:
        # For a short clip, scikit-learn's check takes longer than the scoring.
        is_sound = (
            isinstance(X, np.ndarray)
            and X.dtype in FLOATS
            and X.shape[1:] == self.means_.shape[1:]
            and 0 < len(X) < SHORT_CLIP_FRAMES
            and np.isfinite(X).all()
        )
        return X if is_sound else validate_data(self, X, dtype=FLOATS, reset=False)  # type: ignore[return-value]

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return the log-likelihood of each frame, ``[T]``."""
        return self._mixture().log_likelihood(self._frames(X)).double().cpu().numpy()

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the mean log-likelihood of the frames."""
        return float(self.score_samples(X).mean())

    def statistics(self, clips: Sequence[ArrayLike]) -> np.ndarray:
        """Return ``[N, K, 1 + D]``: each Gaussian's count of a clip's frames, then their summed deviations.

        Those of several clips add up, so a speaker's model can grow without keeping their frames.
        """
        mixture = self._mixture()
        return torch.stack([mixture.statistics(self._frames(clip)) for clip in clips]).cpu().numpy()

    def shifts(self, statistics: ArrayLike) -> np.ndarray:
        """Return how far MAP moves each mean, in deviations: ``[..., K, 1 + D]`` to ``[..., K, D]``."""
        return map_shifts(self._tensor(statistics), self.relevance).cpu().numpy()

    def shifted_means(self, shifts: ArrayLike) -> np.ndarray:
        """Return the means ``[..., K, D]`` that :meth:`shifts` stand for."""
        return self.means_ + np.asarray(shifts) * np.sqrt(self.covariances_)

    def adapt(self, X: ArrayLike) -> np.ndarray:
        """Return the means ``[K, D]`` of a speaker's model, MAP-adapted to their frames."""
        return self.shifted_means(self.shifts(self.statistics([X])[0]))

    def supervectors(self, clips: Sequence[ArrayLike]) -> np.ndarray:
        """Return ``[N, K * D]`` for clips of ``[T_i, D]``. Their dot product is the supervector kernel."""
        mixture = self._mixture()
        statistics = (mixture.statistics(self._frames(clip)) for clip in clips)
        return torch.stack([mixture.supervectors(each, self.relevance) for each in statistics]).cpu().numpy()

    def likelihood_ratio(self, X: ArrayLike, means: ArrayLike, top: int | None = None) -> np.ndarray:
        """Return the mean log-likelihood ratio of the frames, one for each model.

        Args:
            X: Frames ``[T, D]``.
            means: From :meth:`adapt`: ``[K, D]``, or ``[M, K, D]`` for many models.
            top: Score only each frame's best Gaussians. ``None`` is exact.
        """
        return self.likelihood_ratios([X], means, top)[0, ...]

    def likelihood_ratios(
        self, clips: Sequence[ArrayLike], means: ArrayLike, top: int | None = None
    ) -> np.ndarray:
        """Like :meth:`likelihood_ratio`, with a row for each clip."""
        mixture = self._mixture()
        shifts = (np.asarray(means) - self.means_) / np.sqrt(self.covariances_)
        models = AdaptedModels(mixture, self._tensor(shifts.reshape(-1, *self.means_.shape)))
        ratios = torch.stack([models.likelihood_ratios(self._frames(clip), top) for clip in clips])
        return ratios.cpu().numpy().reshape(len(clips), *shifts.shape[:-2])


def fit_on_clips(clips: Sequence[np.ndarray], components: int, seed: int = 0, device: str = "cpu") -> GMMUBM:
    """Return a UBM, on the CPU, for clips of ``[T_i, D]``. Few frames give fewer Gaussians."""
    step = max(1, sum(map(len, clips)) // max(150_000, 300 * components))
    frames = np.concatenate([clip[number % step :: step] for number, clip in enumerate(clips)])
    components = min(components, max(1, len(frames) // LEAST_FRAMES_PER_GAUSSIAN))
    ubm = GMMUBM(components, max_iter=8, tol=1e-3, random_state=seed, device=device)
    # Later passes do not make a better UBM.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return ubm.fit(frames).set_params(device="cpu")
