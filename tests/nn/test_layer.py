"""The models as PyG layers: every way of calling them, and the tools that must see through them."""

import copy

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import Compose

import speakergraph as sg
from tests.nn.samples import MODELS, lively, settled

LENGTHS = torch.tensor([3, 1, 4, 2, 4, 4, 2, 3])
SPEAKER = torch.tensor([0, 1, 0, 0, 1, 1, 0, 1])


@pytest.fixture
def call():
    """The arguments of a call on padded sequences."""
    x, voices = torch.randn(8, 4, 5), torch.randn(2, 3)[SPEAKER]
    edge_index = sg.utterance_graph(x, speaker=SPEAKER).edge_index
    return (x, edge_index), {"lengths": LENGTHS, "embedding": voices}


def ready(model_class, call):
    return settled(lively(model_class(5, 3, 8)).float(), *call[0], **call[1])


@pytest.mark.parametrize("model_class", MODELS)
def test_every_form_of_input_agrees(model_class, call):
    ((x, edge_index), keywords), model = call, ready(model_class, call)
    expected = model(x, edge_index, **keywords)
    graph = sg.utterance_graph({"audio": x}, speaker=SPEAKER, k=3, **keywords)
    plain = Data(x=x, edge_index=edge_index, **keywords)
    for found in [
        model(
            {"audio": x}, edge_index, torch.ones(edge_index.shape[1]), speaker=list("abaabbab"), **keywords
        ),
        model(x, graph.edge_index, graph.edge_weight, speaker=torch.eye(2)[SPEAKER], **keywords),
        model(graph.x, edge_index, **keywords),
        model(graph),
        model(plain),
        model(Batch.from_data_list([plain, plain]))[8:],
        model.predict(plain, sg.Chunking(5)).logits,
    ]:
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model_class", MODELS)
def test_one_vector_an_utterance_is_one_step_or_holds_for_all(model_class, call):
    (x, edge_index), voices = call[0], call[1]["embedding"]
    vectors, model = x[:, 0], ready(model_class, call)
    expected = model(vectors[:, None], edge_index, embedding=voices)
    torch.testing.assert_close(model(vectors, edge_index, embedding=voices), expected)
    graph = sg.utterance_graph(vectors.numpy(), speaker=np.eye(2)[SPEAKER], embedding=voices, k=3)
    torch.testing.assert_close(model(graph), expected, atol=1e-4, rtol=1e-4)
    model, mixed = model_class({"a": 5, "b": 5}, 3).eval(), {"a": x, "b": vectors}
    expected = model({"a": x, "b": x[:, :1].expand_as(x)}, edge_index, embedding=voices)
    torch.testing.assert_close(model(mixed, edge_index, embedding=voices), expected)
    torch.testing.assert_close(
        model(sg.utterance_graph(mixed, speaker=SPEAKER, embedding=voices, k=3)), expected
    )


@pytest.mark.parametrize("speaker", [None, SPEAKER])
def test_a_users_own_edges_are_the_ones_heard(speaker, call):
    x, model, turns = call[0][0], ready(sg.SaGMN, call), torch.stack([torch.arange(7), torch.arange(1, 8)])
    other = x.index_fill(0, torch.tensor(3), 1)
    moved = (model(x, turns, speaker=speaker) - model(other, turns, speaker=speaker)).abs().amax(1) > 1e-7
    assert moved.nonzero().flatten().tolist() == [3, 4]
    alone = model(x)
    torch.testing.assert_close(model(x, turns, torch.zeros(7), speaker=speaker), alone)
    torch.testing.assert_close(model(x, torch.arange(8).expand(2, -1), speaker=speaker), alone)


def test_hooks_see_the_cell_and_its_convolution_and_can_change_them(call):
    model, seen = ready(sg.SaGMN, call), []
    for module in model.modules():
        module.register_forward_hook(lambda module, *_: seen.append(type(module)))
    before = model(*call[0])
    assert seen.index(GCNConv) < seen.index(sg.GraphMemoryCell) < seen.index(sg.SaGMN)
    model.cell.conv.register_forward_hook(lambda *arguments: 0 * arguments[-1])
    assert not torch.allclose(model(*call[0]), before)


def test_gradients_reach_features_and_edge_weights_as_finite_differences_say(call):
    (x, edge_index), model = call[0], ready(sg.SaGMN, call).double()
    inputs = x.double().requires_grad_(), torch.rand(edge_index.shape[1]).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x, weights: model(x, edge_index, weights), inputs, fast_mode=True)


def test_the_cell_by_itself_takes_padded_steps_or_a_graph(call):
    (x, edge_index), cell = call[0], sg.GraphMemoryCell(5, 6, 7)
    graph = sg.utterance_graph(x, lengths=LENGTHS, speaker=SPEAKER)
    expected = settled(cell, x, edge_index)(x, edge_index, lengths=LENGTHS)
    assert expected.shape == (8, 7)
    torch.testing.assert_close(cell(graph.x["x"], graph), expected)
    torch.testing.assert_close(cell(x[:, 0], graph), cell(x[:, :1], edge_index))


@pytest.mark.parametrize("model_class", MODELS)
def test_compiled_training_is_one_graph_with_the_same_gradients(model_class, call):
    torch.compiler.reset()
    eager = ready(model_class, call).train()
    twin, results = copy.deepcopy(eager), []
    # Inductor's code generation is slow and needs a C++ compiler. This back end traces all that it would.
    for model, run in (eager, eager), (twin, torch.compile(twin, backend="aot_eager", fullgraph=True)):
        x = call[0][0].clone().requires_grad_()
        logits = run(x, call[0][1], **call[1])
        results.append((logits, torch.autograd.grad(logits.square().sum(), [x, *model.parameters()])))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(eager.state_dict(), twin.state_dict(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("model_class", MODELS)
def test_an_exported_model_takes_other_sizes_and_lengths(model_class, call):
    model, free = ready(model_class, call), torch.export.Dim.DYNAMIC
    sizes = {"x": {0: free, 1: free}, "edge_index": {1: free}, "lengths": {0: free}, "embedding": {0: free}}
    exported = torch.export.export(model, *call, dynamic_shapes=sizes).module()
    arguments = torch.randn(11, 6, 5), torch.randint(11, (2, 30))
    keywords = {"lengths": torch.randint(1, 7, (11,)), "embedding": torch.randn(11, 3)}
    torch.testing.assert_close(exported(*arguments, **keywords), model(*arguments, **keywords))


@pytest.mark.parametrize("model_class", MODELS)
def test_gnnexplainer_weighs_features_and_the_edges_that_reach_a_node(model_class, call):
    (x, edge_index), has_edges = call[0], model_class is sg.SaGMN
    explainer = Explainer(
        ready(model_class, call),
        GNNExplainer(epochs=3),
        explanation_type="model",
        model_config={"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"},
        node_mask_type="attributes",
        edge_mask_type="object" if has_edges else None,
    )
    explanation = explainer(x[:, 0], edge_index, index=0, embedding=call[1]["embedding"])
    assert (explanation.node_mask.sum(1) > 0).tolist() == (
        SPEAKER == 0 if has_edges else torch.arange(8) == 0
    ).tolist()
    if has_edges:
        assert (explanation.edge_mask > 0).equal(edge_index[1] == 0)


@pytest.mark.parametrize("given", [["speaker"], ["embedding"], ["speaker", "embedding"]])
def test_the_transform_gives_the_edges_of_utterance_graph_to_a_copy(given):
    x, voices = torch.randn(8, 4, 5), {"speaker": list("abaabbac"), "embedding": torch.rand(8, 3)}
    voices = {name: voices[name] for name in given}
    data = Data(x=x, y=SPEAKER, lengths=LENGTHS, train_mask=LENGTHS > 2, **voices)
    linked, graph = (
        Compose([sg.SpeakerGraph(k=3)])(data),
        sg.utterance_graph(x, lengths=LENGTHS, k=3, **voices),
    )
    assert data.edge_index is None
    assert linked.edge_index.equal(graph.edge_index)
    assert sg.SpeakerGraph(k=1)(graph).num_edges < graph.num_edges
    model = settled(sg.SaGMN(5, 2), graph)
    torch.testing.assert_close(model(linked), model(graph))
    both = sg.SpeakerGraph(k=3)(Batch.from_data_list([data, data]))
    torch.testing.assert_close(model(both), model(graph).repeat(2, 1))
    (batch,) = sg.GraphLoader(linked, shuffle=True)
    torch.testing.assert_close(model(batch), model(graph)[batch.n_id])
    assert batch.train_mask.equal(data.train_mask[batch.n_id])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((8, 5))}, "`x` must be a tensor"),
        ({"x": {"a": torch.zeros(8, 2, 5), "b": torch.zeros(8, 3, 5)}}, "the same steps"),
        ({"edge_index": torch.tensor([[0], [8]])}, "from 0 to 8, but there are 8"),
        ({"edge_index": torch.zeros(3, 2, dtype=torch.long)}, r"integers \[2, E\]"),
        ({"edge_weight": -torch.ones(24)}, "0 or more"),
        ({"edge_weight": torch.ones(3)}, r"shape \[24\]"),
        ({"lengths": LENGTHS + 1}, "from 1 to the 4 steps"),
        ({"lengths": LENGTHS - 1}, "from 1 to the 4 steps"),
        ({"speaker": SPEAKER[:3]}, "speaker needs a row for each of 8"),
        ({"speaker": torch.rand(8, 3)}, "one-hot"),
    ],
)
def test_bad_arguments_are_named(change, message, call):
    with pytest.raises(sg.InputError, match=message):
        sg.SaGMN(5, 3)(**{"x": call[0][0], "edge_index": call[0][1], **change})
