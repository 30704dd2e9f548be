import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.nn import GCNConv

import speakergraph as sg
from speakergraph.nn import adjacency as adjacency_module
from tests.nn import equations
from tests.nn.samples import HIDDEN, WIDTHS, assert_same_outputs_and_gradients, lively, settled, utterances

LENGTHS = [3, 1, 5, 2, 5, 4]
SPEAKERS = ["a", "b", "a", "c", "b", "a"]


def small(**settings):
    return lively(sg.SaGMN(WIDTHS, 3, HIDDEN, graph_channels=6, memory_channels=5, **settings))


def knn_matrix(data):
    similarity = torch.eye(data.num_nodes, dtype=torch.float64)
    similarity[data.edge_index[1], data.edge_index[0]] = data.similarity.double()
    return similarity / similarity.sum(1, keepdim=True)


@pytest.mark.parametrize(("adjacency", "root"), [("sparse", True), ("sparse", False), ("dot", False)])
def test_outputs_and_gradients_match_the_equations(adjacency, root, device):
    features = utterances(LENGTHS)
    inputs = [steps.requires_grad_() for steps in features["text"]]
    data = sg.utterance_graph(features, speaker=SPEAKERS, embedding=torch.randn(6, 4) + 0.5, k=3)
    model = small(adjacency=adjacency, root=root, centre=False).to(device)
    voices = data.embedding.double()
    matrix = knn_matrix(data) if adjacency == "sparse" else voices @ voices.T / 6
    moved = {name: [steps.to(device) for steps in values] for name, values in features.items()}
    slow = equations.sagmn(model, moved, matrix.to(device))
    assert_same_outputs_and_gradients(model, model(data.to(device)), slow, inputs)


@pytest.mark.parametrize("most_gathered", [0, 1000])
def test_centring_matches_its_equations(most_gathered, device, monkeypatch):
    monkeypatch.setattr(adjacency_module, "MOST_GATHERED_EDGES", most_gathered)
    features, speakers = utterances(LENGTHS * 3), SPEAKERS * 3
    inputs = [steps.requires_grad_() for steps in features["text"]]
    data = sg.utterance_graph(features, speaker=speakers, embedding=torch.rand(18, 4), k=7).to(device)
    model, similarity = settled(small().to(device), data), torch.zeros(18, 18).double().to(device)
    similarity[data.edge_index[1], data.edge_index[0]] = data.similarity.double()
    model.cell.centring.strength.data.fill_(0.05)
    moved = {name: [steps.to(device) for steps in values] for name, values in features.items()}
    slow = equations.centred_sagmn(model, moved, similarity, speakers)
    with torch.sparse.check_sparse_tensor_invariants():
        assert_same_outputs_and_gradients(model, model(data), slow, inputs)


def test_the_gate_reads_logits_alone_and_together():
    features = utterances(LENGTHS)
    data, model = sg.utterance_graph(features, speaker=SPEAKERS), small(centre=False, speaker_gate=True)
    together, alone = model.training_logits(data)
    torch.testing.assert_close(together, equations.sagmn(model, features, knn_matrix(data)))
    torch.testing.assert_close(alone, equations.sagmn(model, features, torch.eye(6)))


def test_the_convolution_is_gcnconv_at_each_step():
    data = sg.utterance_graph(utterances([2] * 6), embedding=torch.rand(6, 4), k=3)
    cell, x = sg.GraphMemoryCell(4, 5, 3, root=False), torch.randn(6, 2, 4)
    plain = GCNConv(4, 5, normalize=False, bias=False)
    plain.load_state_dict(cell.conv.state_dict())
    matrix = knn_matrix(data).float()
    listeners, neighbours = matrix.nonzero().T
    aligned = plain(
        x.transpose(0, 1), torch.stack([neighbours, listeners]), matrix[listeners, neighbours]
    ).relu()
    expected = torch.stack([equations.attentive_memory(cell.memory, aligned[:, i]) for i in range(6)])
    torch.testing.assert_close(cell(x.flatten(0, 1), data), expected)


@pytest.mark.parametrize("given", [["speaker"], ["embedding"], ["speaker", "embedding"]])
@pytest.mark.parametrize("form", [{"speaker_gate": True}, {"centre": False}, {"root": False}])
def test_sparse_with_every_edge_matches_dense(given, form, device):
    voices = {"speaker": SPEAKERS, "embedding": torch.randn(6, 4)}
    data = sg.utterance_graph(utterances(LENGTHS), k=100, **{key: voices[key] for key in given}).to(device)
    model = settled(small(**form).to(device), data)
    sparse = model(data)
    model.cell.adjacency = "dense"
    assert_same_outputs_and_gradients(model, sparse, model(data))


@pytest.mark.parametrize("adjacency", ["sparse", "dense", "dot"])
@pytest.mark.parametrize("embedded", [True, False])
@pytest.mark.parametrize("centre", [True, False])
def test_chunks_and_pyg_batches_change_nothing(adjacency, centre, embedded, device):
    graphs = [
        sg.utterance_graph(
            utterances(LENGTHS), speaker=SPEAKERS, embedding=torch.rand(6, 4) if embedded else None, k=3
        )
        for _ in range(2)
    ]
    model, batch = small(adjacency=adjacency, centre=centre, speaker_gate=True), Batch.from_data_list(graphs)
    model = settled(model, batch).to(device)
    apart = torch.cat([model(graph.to(device)) for graph in graphs])
    for max_steps in (1, 10, 1000):
        torch.testing.assert_close(model.predict(batch, sg.Chunking(max_steps)).logits, apart)
    torch.testing.assert_close(model(batch.to(device)), apart)


def test_only_neighbours_move_a_prediction():
    features, voices, model = utterances([3] * 12), torch.randn(12, 3), small()
    data = sg.utterance_graph(features, embedding=voices, k=2)
    settled(model, data)
    features["text"][0] = features["text"][0] + 1
    moved = (model(sg.utterance_graph(features, embedding=voices, k=2)) - model(data)).abs().amax(1) > 1e-12
    assert set(moved.nonzero().flatten().tolist()) == {
        0,
        *data.edge_index[1, data.edge_index[0] == 0].tolist(),
    }


def test_edges_in_any_order_make_a_valid_csr_matrix():
    data, model = (
        sg.utterance_graph(utterances(LENGTHS), embedding=torch.rand(6, 4), k=3),
        small(centre=False),
    )
    expected, order = model(data), torch.randperm(data.num_edges)
    data.edge_index, data.edge_weight = data.edge_index[:, order], data.edge_weight[order]
    with torch.sparse.check_sparse_tensor_invariants():
        torch.testing.assert_close(model(data), expected)


@pytest.mark.parametrize("adjacency", ["sparse", "dense"])
def test_opposed_voices_and_lone_utterances_are_predicted_alone(adjacency):
    features, model = utterances([1, 4]), small(adjacency=adjacency)
    expected = equations.sagmn(model, features, torch.eye(2))
    torch.testing.assert_close(
        model(sg.utterance_graph(features, embedding=[[1.0, 2], [-1, -2]], k=9)), expected
    )
    first = {name: values[:1] for name, values in features.items()}
    torch.testing.assert_close(model(sg.utterance_graph(first, speaker=[7])), expected[:1])


def test_an_unknown_adjacency_is_named():
    with pytest.raises(sg.InputError, match="sparse, dense, dot, but got 'full'"):
        small(adjacency="full")
