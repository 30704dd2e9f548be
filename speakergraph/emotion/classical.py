"""Emotion classifiers with no graph, built from the verifier's parts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.svm import SVC, SVR
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from speakergraph.matmul import linear
from speakergraph.speaker.gmm import fit_on_clips
from speakergraph.speaker.mixture import TOP_GAUSSIANS

MOST_SVM_CLIPS, CLIPS_AT_ONCE = 12_000, 256


class _FrameClassifier(BaseEstimator):
    """Labels are ``[N]`` classes, or ``[N, C]`` of 0 and 1. Scores are ``[N, C]``, higher for likelier.

    If ``rated``, labels are ``[N, C]`` ratings with NaN for missing, and the scores estimate them.
    """

    def __init__(self, n_components: int, relevance: float, random_state: int, rated: bool) -> None:
        self.n_components, self.relevance, self.random_state = n_components, relevance, random_state
        self.rated = rated

    def _fit_background(self, clips: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray:
        """Fit the UBM, and return which clips show which class, or lie above a rating's mean, ``[N, C]``."""
        check_consistent_length(clips, y)
        y = np.asarray(y)
        self.multi_label_ = y.ndim == 2
        self.classes_ = np.arange(y.shape[1]) if self.multi_label_ else np.unique(y)
        self.ubm_ = fit_on_clips(clips, self.n_components, self.random_state).set_params(
            relevance=self.relevance
        )
        if self.rated:
            return y > np.nanmean(y, axis=0)
        return y > 0 if self.multi_label_ else y[:, None] == self.classes_


class GMMEmotionClassifier(_FrameClassifier):
    """One MAP-adapted model for each emotion, scored against a model of the clips that lack it or the UBM.

    A rating is a straight line through the ratio of its high clips' model to its low clips'.
    """

    def __init__(
        self, n_components: int = 256, relevance: float = 16.0, random_state: int = 0, rated: bool = False
    ) -> None:
        super().__init__(n_components, relevance, random_state, rated)

    def fit(self, clips: Sequence[np.ndarray], y: np.ndarray) -> Self:
        """Fit on clips of frames ``[T_i, D]``."""
        shown = self._fit_background(clips, y)
        members = (np.hstack([shown, ~shown & ~np.isnan(y)]) if self.multi_label_ else shown).astype(
            np.float32
        )
        chunks = gen_batches(len(clips), CLIPS_AT_ONCE)
        sums = sum(np.tensordot(members[rows].T, self.ubm_.statistics(clips[rows]), 1) for rows in chunks)
        self.means_ = self.ubm_.shifted_means(self.ubm_.shifts(sums))
        self.slope_, self.intercept_ = 1.0, 0.0
        if self.rated:
            ratios = self.decision_function(clips) + 0 * y
            ours, theirs = (values - np.nanmean(values, axis=0) for values in (ratios, y))
            self.slope_ = np.nansum(ours * theirs, axis=0) / np.nansum(ours**2, axis=0).clip(1e-12)
            self.intercept_ = np.nanmean(y - self.slope_ * ratios, axis=0)
        return self

    def decision_function(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        check_is_fitted(self)
        ratios = self.ubm_.likelihood_ratios(clips, self.means_, TOP_GAUSSIANS)
        ratios = np.subtract(*np.hsplit(ratios, 2)) if self.multi_label_ else ratios
        return self.slope_ * ratios + self.intercept_


class SupervectorSVMClassifier(_FrameClassifier):
    """One class-balanced linear SVM for each emotion against the rest, on the supervector kernel.

    A rating gets support vector regression.
    """

    def __init__(
        self, n_components: int = 64, relevance: float = 16.0, random_state: int = 0, rated: bool = False
    ) -> None:
        super().__init__(n_components, relevance, random_state, rated)

    def fit(self, clips: Sequence[np.ndarray], y: np.ndarray) -> Self:
        """Fit on clips of frames ``[T_i, D]``: on 12,000 at most, to bound the Gram matrix."""
        shown = self._fit_background(clips, y)
        rows = np.random.default_rng(self.random_state).permutation(len(clips))[:MOST_SVM_CLIPS]
        vectors = torch.from_numpy(self.ubm_.supervectors([clips[row] for row in rows]))
        gram = linear(vectors, vectors).double().numpy()
        penalty = 1 / max(gram.diagonal().mean(), 1e-12)
        duals, self.intercept_ = (
            np.zeros((shown.shape[1], len(rows)), np.float32),
            np.where(shown[rows[0]], 1.0, -1.0),
        )
        for column, present in enumerate(shown[rows].T):
            if self.rated:
                values = np.asarray(y)[rows, column]
                known, spread = np.flatnonzero(~np.isnan(values)), np.nanstd(values)
                machine = SVR(C=penalty * spread, epsilon=0.1 * spread, kernel="precomputed")
                machine.fit(gram[np.ix_(known, known)], values[known])
                duals[column, known[machine.support_]] = machine.dual_coef_[0]
                self.intercept_[column] = machine.intercept_[0]
            elif present.any() and not present.all():
                machine = SVC(C=penalty, kernel="precomputed", class_weight="balanced").fit(gram, present)
                duals[column, machine.support_], self.intercept_[column] = (
                    machine.dual_coef_[0],
                    machine.intercept_[0],
                )
        self.coef_ = duals @ vectors.numpy()
        return self

    def decision_function(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        check_is_fitted(self)
        return self.ubm_.supervectors(clips) @ self.coef_.T + self.intercept_
