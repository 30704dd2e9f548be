import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import speakergraph as sg


def features(count, seed=0):
    random = np.random.default_rng(seed)
    return {"audio": [random.normal(size=(steps, 3)) for steps in random.integers(1, 4, count)]}


def heard_by(data, node):
    edges = data.edge_index[1] == node
    return data.edge_index[0, edges].tolist(), data.similarity[edges]


@given(st.lists(st.integers(0, 6), min_size=1, max_size=40), st.integers(0, 12))
def test_each_node_hears_its_own_speaker_then_the_most_similar_voices(ids, k):
    speaker, voices = np.array(ids), np.random.default_rng(1).normal(size=(len(ids), 4))
    data = sg.utterance_graph(features(len(ids)), speaker=speaker, embedding=voices, k=k)
    units = voices / np.linalg.norm(voices, axis=1, keepdims=True)
    means = np.stack([units[speaker == who].mean(0) for who in speaker])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    assert isinstance(data, Data)
    assert data.validate()
    for node, cosines in enumerate(means @ means.T):
        heard, similarity = heard_by(data, node)
        wanted = sorted(
            (cosine for other, cosine in enumerate(cosines) if other != node and cosine > 0), reverse=True
        )
        assert len({node, *heard}) == len(heard) + 1
        np.testing.assert_allclose(similarity, wanted[:k], atol=1e-5)
        np.testing.assert_allclose(similarity, cosines[heard], atol=1e-5)
        assert data.edge_weight[data.edge_index[1] == node].sum() == pytest.approx(float(bool(heard)))


@pytest.mark.parametrize("settings", [{}, {"embedding": np.ones((5, 2)), "between_speakers": False}])
def test_edges_can_stay_within_a_speaker_whose_ids_stay_apart(settings):
    data = sg.utterance_graph(features(5), speaker=["03", "3", "03", 3, "3"], **settings)
    assert sorted(data.edge_index.T.tolist()) == [[0, 2], [1, 4], [2, 0], [4, 1]]


def test_a_large_speaker_is_sampled_across_their_range():
    values = torch.arange(1000.0).view(-1, 1, 1)
    data = sg.utterance_graph({"a": values}, speaker=[0] * 1000, k=9)
    assert sorted(heard_by(data, 5)[0]) == list(range(105, 1000, 100))
    assert (data.edge_index[0].bincount() == 9).all()


def test_embeddings_of_any_scale_give_the_same_edges():
    voices = np.random.default_rng(0).normal(size=(9, 3))
    plain = sg.utterance_graph(features(9), embedding=voices, k=2)
    for scale in (1e-30, 1e30):
        assert sg.utterance_graph(features(9), embedding=voices * scale, k=2).edge_index.equal(
            plain.edge_index
        )


def test_modalities_are_pooled_to_the_fewest_steps():
    data = sg.utterance_graph({"a": [np.ones((2, 1))], "b": [np.arange(4)[:, None]]}, speaker=[0])
    assert data.x["b"].tolist() == [[0.5], [2.5]]


@pytest.mark.parametrize(
    ("utterance", "message"),
    [
        (np.full((2, 3), np.nan), r"'audio', utterance 2: step 0 of its \[2, 3\]"),
        (np.full((2, 3), -np.inf), "'audio', utterance 2"),
        (np.full((2, 3), 1e300), "'audio', utterance 2.*too large"),
        (np.ones((2, 5)), r"'audio', utterance 2: expected shape \[steps, 3\].*\[2, 5\]"),
        (np.ones((0, 3)), "utterance 2.*at least one step"),
        (np.ones(3), r"utterance 2.*got \[3\]"),
        ([["a", "b", "c"]], "utterance 2 must be a rectangular array of numbers"),
    ],
)
def test_bad_features_are_named(utterance, message):
    given = features(4)
    given["audio"][2] = utterance
    with pytest.raises(sg.InputError, match=message):
        sg.utterance_graph(given, speaker="abcd")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "speaker=, embedding= or both"),
        ({"embedding": [[1, 0], [0, 0]]}, "utterance 1 .* is zero"),
        ({"embedding": [[1, np.nan], [0, 1]]}, "utterance 0 .* not finite"),
        ({"embedding": [[1, 0], [0, 1, 1]]}, r"utterance 1 has shape \[3\].*\[2\]"),
        ({"speaker": ["a"]}, r"speaker needs a row for each of 2 utterances, but has shape \[1\]"),
        ({"speaker": ["a", float("nan")]}, "Utterance 1 has no speaker id"),
        ({"speaker": "ab", "y": [0, 1, 2]}, "y needs a row for each of 2"),
        ({"speaker": "ab", "lengths": [1, 9]}, "utterance 1: its length .* but is 9"),
        ({"speaker": "ab", "k": -1}, "0 or more"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises(sg.InputError, match=message):
        sg.utterance_graph(features(2), **settings)
