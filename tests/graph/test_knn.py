import sys

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from benchmarks.workloads import clustered_voices, same_centre_recall
from speakergraph.graph.knn import nearest_neighbours


@pytest.mark.parametrize("count", [2, 50, 4501])
def test_exact_search_matches_scikit_learn(count):
    vectors = clustered_voices(count, 24)
    similarity, found = nearest_neighbours(vectors, 8)
    distance, expected = (
        NearestNeighbors(n_neighbors=min(8, count - 1), metric="cosine").fit(vectors).kneighbors()
    )
    np.testing.assert_allclose(similarity, 1 - distance, atol=1e-5)
    assert (found.numpy() == expected).mean() > 0.999


def test_approximate_search_finds_nearly_all_true_neighbours_with_exact_similarities():
    vectors = clustered_voices(4000, 62)
    similarity, found = nearest_neighbours(vectors, 16, exact=False)
    assert same_centre_recall(found, torch.arange(4000)[:, None]) > 0.95
    torch.testing.assert_close(similarity, (vectors[found] * vectors[:, None]).sum(2))
    assert all(len({row, *heard}) == 17 for row, heard in enumerate(found.tolist()))


@pytest.mark.parametrize("exact", [True, False])
def test_threads_change_nothing(exact):
    vectors, threads, results = clustered_voices(4200, 10), torch.get_num_threads(), []
    for count in (1, 2):
        torch.set_num_threads(count)
        results.append(nearest_neighbours(vectors, 5, exact))
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    torch.testing.assert_close(*results)


def test_approximate_search_follows_vectors_that_all_point_one_way():
    vectors = torch.nn.functional.normalize(clustered_voices(3000, 12) + 1)
    exact, rough = (nearest_neighbours(vectors, 48, exact)[1] for exact in (True, False))
    assert (exact[:, :, None] == rough[:, None]).any(2).float().mean() > 0.95


def test_faiss_is_never_loaded_on_macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "faiss", None)
    vectors = clustered_voices(100, 8)
    assert nearest_neighbours(vectors, 3, exact=False)[1].equal(nearest_neighbours(vectors, 3)[1])


def test_approximate_search_copes_with_identical_vectors():
    similarity, found = nearest_neighbours(torch.full((2000, 4), 0.5), 3, exact=False)
    assert (similarity == 1).all()
    assert (found != torch.arange(2000)[:, None]).all()
