import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import check_estimator

from speakergraph import EAP
from speakergraph.voice.subspace import Whitening, emotion_residuals, principal_directions


def planted(width=60, seed=0, noise=0.0):
    """Speakers' neutral vectors, plus emotion shifts in a three-dimensional subspace."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(width, 3)))[0].T
    speakers, emotions = np.repeat(np.arange(10), 8), np.tile(["neutral", "anger", "sad", "fear"], 20)
    shifts = 3 * rng.normal(size=(80, 3)) * (emotions != "neutral")[:, None]
    vectors = rng.normal(size=(10, width))[speakers] + shifts @ basis + noise * rng.normal(size=(80, width))
    return vectors, speakers, emotions, basis


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("width", [8, 60, 200_000])
def test_a_planted_subspace_is_removed(width, labelled):
    vectors, speakers, emotions, basis = planted(width)
    eap = EAP(10).fit(vectors, speakers, emotions if labelled else None)
    cleaned = eap.transform(vectors)
    assert eap.components_.shape == (3, width)
    np.testing.assert_allclose(cleaned @ basis.T, 0, atol=1e-4)
    np.testing.assert_allclose(cleaned[:8], np.tile(cleaned[0], (8, 1)), atol=1e-4)


@given(st.integers(0, 100), st.integers(0, 12))
def test_it_is_the_idempotent_projection_of_equation_2(seed, rank):
    vectors, speakers, emotions, _ = planted(seed=seed, noise=0.3)
    eap = EAP(rank).fit(vectors, speakers, emotions)
    once = eap.transform(vectors)
    np.testing.assert_allclose(eap.transform(once), once, atol=1e-4)
    np.testing.assert_allclose(once, vectors @ (np.eye(60) - eap.components_.T @ eap.components_), atol=1e-4)


def test_shifts_are_from_neutral_or_else_from_the_mean():
    vectors = torch.tensor([[1.0], [3.0], [10.0], [4.0], [8.0]])
    emotions = np.array(["neutral", "neutral", "sad", "anger", "sad"])
    assert emotion_residuals(vectors, np.array(list("aaabb")), emotions).ravel().tolist() == [0, 8, -2, 2]


def test_subspace_iteration_finds_the_leading_directions():
    rows = torch.randn(1200, 1150, generator=torch.Generator().manual_seed(0))
    rows[:, :4] *= torch.tensor([40, 30, 20, 10])
    directions, variances = principal_directions(rows, 4)
    np.testing.assert_allclose(directions[:, :4].abs().diagonal(), 1, atol=0.01)
    np.testing.assert_allclose(variances, rows[:, :4].square().mean(0), rtol=0.03)


def test_whitening_brings_a_speakers_vectors_together():
    vectors, speakers, _, _ = planted(noise=0.1)
    whitened = Whitening.fit(torch.tensor(vectors).float(), speakers, 20, 0.01, True)(
        torch.tensor(vectors).float()
    )
    cosines, same = (whitened @ whitened.T).numpy(), speakers[:, None] == speakers
    assert cosines[same].min() > cosines[~same].max() + 0.2


@pytest.mark.filterwarnings("ignore")
def test_it_is_a_sklearn_estimator():
    check_estimator(EAP(1))


def test_reversed_and_read_only_arrays_are_taken():
    vectors, speakers = np.random.default_rng(0).normal(size=(12, 5)), np.repeat(np.arange(3), 4)
    vectors.flags.writeable = False
    backwards = EAP(2).fit(vectors[::-1], speakers[::-1]).transform(vectors[::-1])
    np.testing.assert_allclose(backwards[::-1], EAP(2).fit(vectors, speakers).transform(vectors), atol=1e-5)
