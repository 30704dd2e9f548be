"""The GMM-UBM as a scikit-learn estimator."""

import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from speakergraph.speaker.mixture import AdaptedModels, Mixture, fit_mixture, map_shifts

FLOATS = [np.float64, np.float32, np.float16]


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

    def _mixture(self) -> Mixture:
        check_is_fitted(self)
        parts = (self.weights_, self.means_, self.covariances_)
        return Mixture(*(torch.tensor(part, dtype=torch.float64, device=self.device) for part in parts))

    def _frames(self, X: ArrayLike) -> np.ndarray:
        return validate_data(self, X, dtype=FLOATS, reset=False)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return the log-likelihood of each frame, ``[T]``."""
        return self._mixture().log_likelihood(self._frames(X)).double().cpu().numpy()

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the mean log-likelihood of the frames."""
        return float(self.score_samples(X).mean())

    def adapt(self, X: ArrayLike) -> np.ndarray:
        """Return the means ``[K, D]`` of a speaker's model, MAP-adapted to their frames."""
        shifts = map_shifts(self._mixture().statistics(self._frames(X)), self.relevance)
        return self.means_ + shifts.cpu().numpy() * np.sqrt(self.covariances_)

    def supervectors(self, clips: Sequence[ArrayLike]) -> np.ndarray:
        """Return ``[N, K * D]`` for clips of ``[T_i, D]``. Their dot product is the supervector kernel."""
        mixture = self._mixture()
        statistics = torch.stack([mixture.statistics(self._frames(clip)) for clip in clips])
        return mixture.supervectors(statistics, self.relevance).cpu().numpy()

    def likelihood_ratio(self, X: ArrayLike, means: ArrayLike, top: int | None = None) -> np.ndarray:
        """Return the mean log-likelihood ratio of the frames, one for each model.

        Args:
            X: Frames ``[T, D]``.
            means: From :meth:`adapt`: ``[K, D]``, or ``[M, K, D]`` for many models.
            top: Score only each frame's best Gaussians. ``None`` is exact.
        """
        mixture = self._mixture()
        shifts = (np.asarray(means) - self.means_) / np.sqrt(self.covariances_)
        stacked = torch.tensor(
            shifts.reshape(-1, *self.means_.shape), dtype=torch.float32, device=self.device
        )
        ratios = AdaptedModels(mixture, stacked).likelihood_ratios(self._frames(X), top)
        return ratios.cpu().numpy().reshape(shifts.shape[:-2])
