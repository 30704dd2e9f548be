import torch

import speakergraph as sg
from speakergraph.graph.tensors import graph_tensors
from speakergraph.nn.speaker_gate import SpeakerGate

ANGRY_VOICE = torch.tensor([2.0, 0, 0, 0, 0, 0])


def corrected(logits, speaker):
    data = sg.utterance_graph({"a": torch.randn(len(logits), 1, 1)}, speaker=speaker, k=len(logits))
    gate = SpeakerGate(6)
    return gate(logits, logits, gate.neighbourhood(logits, sg.GraphMemoryCell(1).link(graph_tensors(data))))


def test_a_bias_is_taken_off_a_speaker_who_shows_every_emotion():
    y = torch.arange(48) % 6
    fair = 3 * torch.eye(6)[y] + torch.randn(48, 6)
    biased = fair + ANGRY_VOICE
    before, after = ((logits.argmax(1) == 0).sum() for logits in (biased, corrected(biased, [0] * 48)))
    assert before >= 14
    assert abs(after - 8) <= 2


def test_a_speaker_who_is_angry_throughout_stays_angry():
    logits = 4 * torch.eye(6)[0] + 0.5 * torch.randn(14, 6)
    assert (corrected(logits, [0] * 14).argmax(1) == 0).all()


def test_an_utterance_with_no_neighbours_keeps_its_logits():
    logits = torch.randn(3, 6)
    torch.testing.assert_close(corrected(logits, "abc"), logits)
