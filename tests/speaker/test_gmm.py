import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import check_estimator

from speakergraph.speaker import mixture as mixture_module
from speakergraph.speaker.gmm import GMMUBM
from speakergraph.speaker.mixture import Mixture

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def blobs(count=3000, width=5, seed=0):
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(0).normal(0, 2, (6, width))
    return (
        7
        + centres[rng.integers(6, size=count)]
        + rng.normal(size=(count, width)) * np.linspace(0.5, 2, width)
    )


def in_sklearn(ubm, means=None):
    twin = GaussianMixture(len(ubm.weights_), covariance_type="diag")
    twin.weights_, twin.means_ = ubm.weights_, ubm.means_ if means is None else means
    twin.precisions_cholesky_ = ubm.covariances_**-0.5
    return twin


@pytest.fixture(params=DEVICES)
def ubm(request):
    return GMMUBM(8, relevance=4, random_state=0, device=request.param).fit(blobs())


@pytest.mark.parametrize("device", DEVICES)
def test_em_agrees_with_sklearn(device, monkeypatch):
    monkeypatch.setattr(mixture_module, "CPU_CHUNK_CELLS", 5000)
    frames = blobs()
    start = np.full(8, 1 / 8), frames[:8], np.ones((8, 5))
    twin = GaussianMixture(8, covariance_type="diag", max_iter=5, tol=0, reg_covar=0, random_state=0)
    twin.set_params(weights_init=start[0], means_init=start[1], precisions_init=start[2]).fit(frames)
    mixture = Mixture(*(torch.tensor(part, device=device) for part in start))
    for _ in range(5):
        mixture, likelihood = mixture.em_step(frames, torch.tensor(0.0, device=device))
    assert likelihood == pytest.approx(twin.lower_bound_, abs=1e-4)
    np.testing.assert_allclose(mixture.weights.cpu(), twin.weights_, atol=1e-5)
    np.testing.assert_allclose(mixture.means.cpu(), twin.means_, atol=1e-4)
    np.testing.assert_allclose(mixture.variances.cpu(), twin.covariances_, rtol=1e-3)


def test_scores_agree_with_sklearn(ubm):
    probe, means = blobs(200, seed=1), ubm.adapt(blobs(100, seed=2) + 0.5)
    np.testing.assert_allclose(ubm.score_samples(probe), in_sklearn(ubm).score_samples(probe), atol=1e-4)
    expected = in_sklearn(ubm, means).score(probe) - in_sklearn(ubm).score(probe)
    assert ubm.likelihood_ratio(probe, means) == pytest.approx(expected, abs=1e-5)


def test_adaptation_and_supervectors_follow_the_equations(ubm):
    frames = blobs(60, seed=3) + 0.5
    posteriors = in_sklearn(ubm).predict_proba(frames)
    counts = posteriors.sum(0)[:, None]
    means = (posteriors.T @ frames + 4 * ubm.means_) / (counts + 4)
    np.testing.assert_allclose(ubm.adapt(frames), means, atol=1e-4)
    expansion = np.sqrt(ubm.weights_[:, None] / ubm.covariances_) * (means - ubm.means_)
    np.testing.assert_allclose(ubm.supervectors([frames])[0], expansion.ravel(), atol=1e-4)


def test_top_scoring(ubm):
    probe = blobs(200, seed=1)
    means = np.stack([ubm.adapt(blobs(100, seed=seed) + 0.3 * seed) for seed in range(3)])
    exact = ubm.likelihood_ratio(probe, means)
    np.testing.assert_allclose(ubm.likelihood_ratio(probe, means, top=8), exact, atol=1e-5)

    def densities(centres):
        squares = (probe[:, None] - centres) ** 2 / ubm.covariances_
        return ubm.weights_ * np.exp(-0.5 * squares.sum(2)) / np.sqrt(ubm.covariances_.prod(1))

    best = densities(ubm.means_).argsort(1)[:, -2:]
    sums = [np.take_along_axis(densities(centres), best, 1).sum(1) for centres in (means[2], ubm.means_)]
    assert ubm.likelihood_ratio(probe, means, top=2)[2] == pytest.approx(
        np.log(sums[0] / sums[1]).mean(), abs=1e-5
    )


@given(st.integers(0, 1000), st.integers(1, 12))
def test_em_never_lowers_the_likelihood(seed, components):
    ubm = GMMUBM(components, max_iter=6, tol=0, random_state=seed).fit(blobs(300, 3, seed))
    assert (np.diff(ubm.lower_bounds_) > -1e-4).all()


AWKWARD = {
    "large offset": (blobs() + 1e6).astype(np.float32),
    "huge offset": blobs() + 1e9,
    "constant column": np.c_[blobs(), np.full(3000, 0.1)].astype(np.float32),
    "digital silence": np.zeros((500, 4), np.float32),
    "mostly silence": np.r_[np.full((3000, 5), -100.0), blobs(50)],
    "three distinct frames": np.tile(blobs(3), (40, 1)),
    "one frame": blobs(1),
    "tiny scale": blobs() * 1e-12,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_frames_give_a_sound_model(case, device):
    frames = AWKWARD[case]
    ubm = GMMUBM(16, random_state=0, device=device).fit(frames)
    assert (ubm.covariances_ > 0).all()
    assert ubm.weights_.sum() == pytest.approx(1)
    means = ubm.adapt(frames)
    for values in (
        ubm.means_,
        ubm.covariances_,
        ubm.score_samples(frames),
        ubm.likelihood_ratio(frames, means, 5),
    ):
        assert np.isfinite(values).all()


@pytest.mark.parametrize("offset", [1e4, 1e9])
def test_an_offset_changes_nothing(offset):
    plain, moved = (GMMUBM(6, random_state=0).fit(blobs() + shift) for shift in (0, offset))
    np.testing.assert_allclose(moved.covariances_, plain.covariances_, rtol=1e-2)


def test_mapped_frames_are_not_copied(tmp_path):
    np.save(tmp_path / "frames.npy", np.random.default_rng(0).standard_normal((500_000, 16), np.float32))
    frames = np.load(tmp_path / "frames.npy", mmap_mode="r")
    tracemalloc.start()
    GMMUBM(4, max_iter=1).fit(frames)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < frames.nbytes / 3


def test_it_is_a_sklearn_estimator():
    with pytest.raises(NotFittedError):
        GMMUBM().adapt(blobs(5))
    with pytest.warns(ConvergenceWarning):
        GMMUBM(4, max_iter=1).fit(blobs())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_estimator(GMMUBM(2))
