"""Emotion attribute projection as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from speakergraph.voice.subspace import emotion_residuals, principal_directions, project_out

FLOATS = [np.float64, np.float32]


def _tensor(array: np.ndarray) -> torch.Tensor:
    """torch takes neither negative strides nor read-only memory."""
    return torch.from_numpy(array.copy())


class EAP(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Emotion attribute projection (Bao et al. 2007), for supervectors or any other embedding.

    It finds the directions in which emotion moves a speaker's vector (Eq. 1) and removes them (Eq. 2).

    Args:
        n_components: Directions to remove. Fewer are kept if the data spans fewer.
        neutral: The label from which the shifts are measured.

    Attributes:
        components_: ``[r, d]``, orthonormal.
        explained_variance_: ``[r]``, the mean square shift along each.
    """

    def __init__(self, n_components: int = 4, *, neutral: Any = "neutral") -> None:
        self.n_components = n_components
        self.neutral = neutral

    def fit(self, X: ArrayLike, y: ArrayLike, emotions: ArrayLike | None = None) -> Self:
        """Fit on vectors ``[N, d]`` and their speakers ``y``. With no ``emotions`` this is NAP."""
        if self.n_components < 0:
            raise ValueError(f"n_components must be at least 0, not {self.n_components!r}.")
        vectors, speakers = validate_data(self, X, y, dtype=FLOATS)
        check_consistent_length(vectors, emotions)
        labels = None if emotions is None else np.asarray(emotions)
        residuals = emotion_residuals(_tensor(vectors), speakers, labels, self.neutral)
        directions, variances = principal_directions(residuals, self.n_components)
        self.components_, self.explained_variance_ = directions.numpy(), variances.numpy()
        return self

    @classmethod
    def from_components(cls, components: np.ndarray) -> Self:
        """Return a fitted projection that removes these orthonormal directions, ``[r, d]``."""
        self = cls(len(components))
        self.components_, self.n_features_in_ = components, components.shape[1]
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the vectors ``[N, d]`` with nothing left along ``components_``."""
        check_is_fitted(self)
        vectors = _tensor(validate_data(self, X, dtype=FLOATS, reset=False))
        return project_out(vectors, _tensor(self.components_).to(vectors.dtype)).numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
