import multiprocessing
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from speakergraph.graph.data import first_rows
from speakergraph.nn import recurrences
from speakergraph.nn.gated_memory import GatedMemory
from speakergraph.nn.lstm import PackedLSTM
from speakergraph.nn.packing import Packing


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@given(
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=80),
    width=st.sampled_from([1, 7, 16, 65]),
    threads=st.integers(1, 3),
)
def test_compiled_loops_match_torchs_at_any_shape_and_thread_count(lengths, width, threads):
    torch.manual_seed(0)
    packing, before = Packing(torch.tensor(lengths)), torch.get_num_threads()
    layers = torch.nn.ModuleList([PackedLSTM(3, width), GatedMemory(2 * width, width, [4], gate_channels=5)])
    x, probe = 5 * torch.randn(sum(lengths), 3, requires_grad=True), torch.randn(len(lengths), width)
    results = []
    torch.set_num_threads(threads)
    for fewest in (0, sys.maxsize):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(recurrences, "FEWEST_COMPILED_ROWS", fewest)
            memory = layers[1](torch.cat(layers[0](x, packing), 1), packing)
            results.append((memory, torch.autograd.grad(memory, [x, *layers.parameters()], probe)))
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("scale", [1, 1e4])
def test_the_lstm_is_torchs_even_when_saturated(scale):
    lengths, ours, theirs = torch.randint(1, 30, (40,)), PackedLSTM(6, 20), torch.nn.LSTM(6, 20)
    theirs.load_state_dict({f"{name}_l0": value for name, value in ours.state_dict().items()})
    x, packing = scale * torch.randn(int(lengths.sum()), 6), Packing(lengths)
    expected = unpack_sequence(theirs(pack_sequence(x.split(lengths.tolist()), enforce_sorted=False))[0])
    found = packing.unpack(ours(packing.pack(x, first_rows(lengths)), packing)[0])
    torch.testing.assert_close(found, torch.cat(expected), atol=1e-5 if scale == 1 else 1e-3, rtol=0)


def test_nan_stays_within_its_utterance_and_is_not_hidden():
    packing, x = Packing(torch.full((40,), 10)), torch.randn(400, 3)
    x[7] = torch.nan
    assert PackedLSTM(3, 16)(x, packing)[0].isnan().any(1).equal(packing.node == 7)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_worker_survives_its_parents_use_of_threads(two_threads):
    lstm, packing = PackedLSTM(3, 4), Packing(torch.full((40,), 10))

    def work(threads):
        torch.set_num_threads(threads)
        lstm(torch.zeros(400, 3), packing)

    work(2)
    worker = multiprocessing.get_context("fork").Process(target=work, args=(1,))
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0
