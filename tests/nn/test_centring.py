import pytest
import torch

import speakergraph as sg
from examples import plain_pytorch_loop as example
from tests.nn.samples import settled


def test_a_plain_loop_gains_on_whole_speakers_and_is_safe_on_one_mood():
    plain, ours = (example.scores(model_class, seed=0) for model_class in (sg.AMFN, sg.SaGMN))
    assert ours["whole speaker"] > plain["whole speaker"] + 0.05
    assert min(ours["one emotion"], ours["alone"]) > plain["alone"] - 0.03


def test_the_axes_are_the_principal_ones_within_speakers():
    speaker, deviations = torch.arange(4000) // 10, torch.tensor([0.1, 4, 0.1, 2, 1, 0.1, 0.1, 0.1])
    context = torch.randn(4000, 8) * deviations + 9 * torch.randn(400, 8)[speaker]
    data, cell = sg.utterance_graph(context, speaker=speaker), sg.GraphMemoryCell(8, context_channels=8)
    centring = settled(cell, context, data, context=context).centring
    torch.testing.assert_close(
        centring.whitening[[1, 3, 4], [0, 1, 2]].abs(), 1 / deviations[[1, 3, 4]], atol=0.03, rtol=0
    )
    torch.testing.assert_close(centring.shares[:3], torch.tensor([16, 4, 1]) / 21, atol=0.02, rtol=0)


def test_only_training_with_gradients_moves_the_running_means_and_a_fit_replaces_them():
    first, second = (
        sg.utterance_graph(torch.randn(30, 4) + shift, speaker=torch.arange(30) % 3) for shift in (0, 3)
    )
    model = settled(sg.SaGMN(4, 2), first)
    expected = model(first)
    model(second)
    model.train().predict(second)
    with torch.no_grad():
        model(second)
    torch.testing.assert_close(model.eval()(first), expected)
    assert not torch.allclose(settled(model, second)(first), expected)
    model.fit_statistics(first)
    assert not model.cell.centring.training
    torch.testing.assert_close(model(first), expected)


@pytest.mark.parametrize("k", [0, 8])
def test_training_on_lone_or_identical_utterances_trusts_no_one(k):
    speaker = torch.arange(40) % 4
    model = settled(sg.SaGMN(4, 2), sg.utterance_graph(torch.randn(4, 4)[speaker], speaker=speaker, k=k))
    trusted = []
    model.cell.centring.register_forward_hook(lambda _, __, result: trusted.append(result[2]))
    assert model(sg.utterance_graph(torch.randn(40, 4), speaker=speaker)).isfinite().all()
    assert trusted[0].max() < 1e-5
