import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional

from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import decode
from speakergraph.voice.clustering import SAME_VOICE, SAME_VOICE_AND_MOOD, average_linkage, find_speakers


def embeddings(sizes, seed=0, noise=0.8):
    rng = np.random.default_rng(seed)
    speakers = np.repeat(np.arange(len(sizes)), sizes)
    vectors = rng.normal(size=(len(sizes), 128))[speakers] + rng.normal(0, noise, (len(speakers), 128))
    return vectors.astype(np.float32), speakers


@pytest.mark.parametrize("is_campplus", [False, True])
@pytest.mark.parametrize("sizes", [[1], [2], [1, 1], [5], [3, 2], [400], [300, 40, 1, 7], [12] * 30])
def test_speakers_are_found_without_their_number(sizes, is_campplus):
    vectors, speakers = embeddings(sizes)
    labels = find_speakers(vectors, is_campplus)
    assert labels.dtype == np.int64
    assert adjusted_rand_score(speakers, labels) == 1


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(0, 99))
def test_speakers_ignore_the_row_order(sizes, seed):
    vectors, _ = embeddings(sizes, seed, noise=1.0)
    vectors = np.r_[vectors, vectors[:3]]
    order = np.random.default_rng(seed).permutation(len(vectors))
    np.testing.assert_array_equal(find_speakers(vectors[order]), find_speakers(vectors)[order])


@given(st.integers(0, 99))
def test_average_linkage_of_a_few_clips_is_scipys(seed):
    vectors, _ = embeddings([6, 6, 5], seed, noise=1.5)
    expected = fcluster(linkage(vectors, "average", "cosine"), 1 - SAME_VOICE, "distance")
    assert adjusted_rand_score(expected, find_speakers(vectors, is_campplus=False)) == 1


def test_unknown_voices_stay_apart():
    vectors, _ = embeddings([4])
    vectors[[0, 2]] = 0
    assert find_speakers(vectors).tolist() == [1, 0, 2, 0]
    assert find_speakers(np.zeros((2, 8))).tolist() == [0, 1]
    assert find_speakers(np.zeros((0, 8))).tolist() == []


def test_a_mood_that_moves_every_voice_alike_splits_nobody():
    vectors, speakers = embeddings([60] * 6, noise=0.7)
    rng = np.random.default_rng(1)
    vectors += np.outer(rng.uniform(-1.2, 1.2, len(vectors)), rng.normal(size=128)).astype(np.float32)
    plain = average_linkage(functional.normalize(torch.from_numpy(vectors)), SAME_VOICE_AND_MOOD)
    assert adjusted_rand_score(speakers, plain) < 0.8
    assert adjusted_rand_score(speakers, find_speakers(vectors)) == 1


def test_actors_of_another_studio_are_found_across_their_moods(shared_data, campplus):
    table = pd.read_csv(shared_data / "emovo/manifest.csv").iloc[::4]
    vectors = np.stack(campplus([decode(Clip(shared_data / "emovo" / path)) for path in table["path"]]))
    assert adjusted_rand_score(table["speaker"], find_speakers(vectors)) > 0.8
