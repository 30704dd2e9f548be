import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

import speakergraph as sg
from benchmarks.peers import mmsa_model
from tests.nn import equations
from tests.nn.samples import (
    HIDDEN,
    MODELS,
    WIDTHS,
    assert_same_outputs_and_gradients,
    lively,
    settled,
    utterances,
)

LENGTHS = [3, 1, 5, 2]


@pytest.mark.parametrize("modalities", [1, 3])
@pytest.mark.parametrize(
    ("model_class", "equation"),
    [
        (sg.LFLSTM, equations.lf_lstm),
        (sg.AMFN, equations.amfn),
        (sg.MFN, equations.mfn),
        (sg.GraphMFN, equations.graph_mfn),
    ],
)
def test_baselines_match_their_equations(model_class, equation, modalities, device):
    widths = dict(list(WIDTHS.items())[:modalities])
    features, model = utterances(LENGTHS, widths), lively(model_class(widths, 3, 4)).to(device)
    moved = {name: [steps.to(device) for steps in values] for name, values in features.items()}
    slow = torch.stack([equation(model, *equations.lstm_states(model, moved, i)) for i in range(4)])
    assert_same_outputs_and_gradients(
        model, model(sg.utterance_graph(features, speaker="abab").to(device)), slow
    )


def test_pamfn_matches_its_equations_and_leaves_each_speaker_out_of_their_profile():
    features, model = utterances([2] * 40), lively(sg.PAMFN(WIDTHS, 3, HIDDEN))
    data = sg.utterance_graph(features, embedding=torch.randn(40, 5))
    model.fit_background(data)
    slow = []
    for i, voice in enumerate(data.embedding.double()):
        groups = [
            [other for other in model.background[group > 0] if not other.equal(voice)]
            for group in model.groups.T
        ]
        profile = torch.tensor(
            [sum(float(voice @ other) for other in group) / max(1, len(group)) for group in groups]
        )
        slow.append(equations.amfn(model, *equations.lstm_states(model, features, i), profile.double()))
    assert_same_outputs_and_gradients(model, model(data), torch.stack(slow))


def test_mfn_matches_mmsa_with_the_same_weights():
    peer, model = mmsa_model("MFN", WIDTHS, HIDDEN, 3), sg.MFN(WIDTHS, 3, HIDDEN)
    twins = {"lstms.0": "lstm_l", "lstms.1": "lstm_a", "lstms.2": "lstm_v"}
    twins |= {"memory.keep": "gamma1_fc2", "memory.update": "gamma2_fc2"}
    for ours, theirs in {"attention": "att1", "memory.proposal": "att2", "head": "out"}.items():
        twins |= {f"{ours}.0": f"{theirs}_fc1", f"{ours}.3": f"{theirs}_fc2"}
    lively(peer)
    state = {
        f"{a}.{key}": value for a, b in twins.items() for key, value in getattr(peer, b).state_dict().items()
    }
    for key in ("weight", "bias"):
        state[f"memory.gate_input.{key}"] = torch.cat(
            [getattr(peer.gamma1_fc1, key), getattr(peer.gamma2_fc1, key)]
        )
    model.load_state_dict(state)
    padded = {name: torch.randn(4, 6, width) for name, width in WIDTHS.items()}
    expected = peer.float()(*padded.values())["M"]
    torch.testing.assert_close(
        model(sg.utterance_graph(padded, speaker="abcd")), expected, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("model_class", MODELS)
def test_float32_at_full_width_matches_float64_and_reaches_every_parameter(model_class, device):
    widths = {"text": 300, "audio": 74}
    features = utterances(torch.randint(1, 12, (48,)).tolist(), widths, torch.float32)
    data = sg.utterance_graph(features, speaker=torch.arange(48) % 5, embedding=torch.rand(48, 8))
    model = model_class(widths, 4, {"text": 256, "audio": 64})
    exact = copy.deepcopy(model).double()
    expected, found = exact(data), model.to(device)(data.to(device))
    torch.testing.assert_close(found.cpu().double(), expected, atol=1e-5, rtol=1e-4)
    for logits in (found, expected):
        logits.square().sum().backward()
    for (name, parameter), twin in zip(model.named_parameters(), exact.parameters(), strict=True):
        assert twin.grad.abs().max() > 0, name
        assert (parameter.grad.cpu() - twin.grad).norm() < 1e-2 * twin.grad.norm(), name


@pytest.mark.parametrize("model_class", MODELS)
def test_autocast_stays_close_and_trains(model_class, device):
    data = sg.utterance_graph(utterances(LENGTHS, dtype=torch.float32), embedding=torch.rand(4, 3)).to(device)
    model = model_class(WIDTHS, 3).to(device)
    with torch.autocast(device, torch.bfloat16):
        rough = model(data)
    rough.sum().backward()
    torch.testing.assert_close(rough.float(), model(data), atol=0.03, rtol=0)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("model_class", MODELS)
def test_state_dicts_load_and_resets_draw_new_weights(model_class):
    data = sg.utterance_graph(utterances(LENGTHS), embedding=torch.rand(4, 3))
    model, other = model_class(WIDTHS, 3, dropout=0.5), model_class(WIDTHS, 3)
    expected = model.predict(data).logits
    other.load_state_dict(model.state_dict())
    torch.testing.assert_close(other.eval()(data), expected)
    assert model.training
    other.reset_parameters()
    pairs = zip(model.named_parameters(), other.parameters(), strict=True)
    assert all(name.endswith("strength") or not old.equal(new) for (name, old), new in pairs)


@given(
    rows=st.lists(
        st.tuples(st.integers(1, 5), st.integers(0, 2), st.integers(0, 8)), min_size=1, max_size=20
    ),
    k=st.integers(0, 8),
    with_ids=st.booleans(),
    max_steps=st.integers(1, 30),
)
def test_row_order_padding_and_chunks_change_nothing(rows, k, with_ids, max_steps):
    torch.manual_seed(0)
    # Few distinct utterances and voices, so that ties are everywhere.
    stock, voices, model = (
        torch.randn(9, 5, 4),
        torch.randn(3, 3),
        lively(sg.SaGMN({"a": 4}, 3, 4, graph_channels=4, speaker_gate=True)),
    )
    steps = [stock[content, :length] for length, _, content in rows]
    speaker = torch.tensor([row[1] for row in rows])
    data = sg.utterance_graph(
        {"a": steps}, speaker=speaker if with_ids else None, embedding=voices[speaker], k=k
    )
    order, model = torch.randperm(len(rows)), settled(model, data)
    shuffled = sg.utterance_graph(
        {"a": pad_sequence(steps, batch_first=True, padding_value=torch.nan)[order]},
        lengths=data.lengths[order],
        speaker=-speaker[order] if with_ids else None,
        embedding=voices[speaker[order]],
        k=k,
    )
    torch.testing.assert_close(model.predict(shuffled, sg.Chunking(max_steps)).logits, model(data)[order])


def test_a_wrong_width_or_missing_modality_is_named():
    data = sg.utterance_graph(utterances([2]), speaker=[0])
    with pytest.raises(sg.InputError, match=r"'text'.*takes width 6.*has 5"):
        sg.SaGMN({"text": 6}, 2)(data)
    with pytest.raises(sg.InputError, match="reads modality 'gait'"):
        sg.SaGMN({"gait": 6}, 2)(data)
