import pytest
import torch

import speakergraph as sg
from speakergraph.nn import replay
from tests.nn.samples import HIDDEN, WIDTHS, lively, utterances


@pytest.mark.parametrize("lengths", [[1], [3, 9, 1, 9, 2], [2] * 11])
def test_loops_on_reused_padded_buffers_match_the_packed_ones(lengths, monkeypatch):
    model = lively(sg.SaGMN(WIDTHS, 3, HIDDEN))
    data, earlier = (
        sg.utterance_graph(utterances(x), speaker=[0] * len(x)) for x in (lengths, [*lengths, 8])
    )

    def outcome(graph):
        logits = model(graph)
        return logits, torch.autograd.grad(logits.square().sum(), list(model.parameters()))

    expected = outcome(data)
    monkeypatch.setitem(replay.RECORDERS, "cpu", lambda work, device: work)
    outcome(earlier)
    hits = replay._recording.cache_info().hits
    torch.testing.assert_close(outcome(data), expected)
    assert replay._recording.cache_info().hits >= hits + 8
