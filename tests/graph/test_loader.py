import torch
from hypothesis import given
from hypothesis import strategies as st

import speakergraph as sg


def graph(count, speakers, k):
    generator = torch.Generator().manual_seed(0)
    steps = [torch.randn(1 + row % 3, 2, generator=generator) for row in range(count)]
    speaker = torch.randint(speakers, (count,), generator=generator)
    voices = torch.rand(count, 3, generator=generator)
    return steps, sg.utterance_graph(
        {"a": steps}, speaker=speaker, embedding=voices, y=torch.arange(count), k=k
    )


def edges(data, names):
    return dict(zip(map(tuple, names[data.edge_index].T.tolist()), data.similarity.tolist(), strict=True))


@given(st.integers(1, 60), st.integers(0, 9), st.integers(1, 20), st.booleans())
def test_an_epoch_holds_each_utterance_once_with_the_edges_among_its_batch(count, k, batch_size, shuffle):
    steps, data = graph(count, 5, k)
    loader, whole = sg.GraphLoader(data, batch_size, shuffle), edges(data, torch.arange(count))
    batches = list(loader)
    assert len(batches) == len(loader)
    assert sorted(torch.cat([batch.y for batch in batches]).tolist()) == list(range(count))
    for batch in batches:
        inside = {edge: value for edge, value in whole.items() if set(edge) <= set(batch.n_id.tolist())}
        torch.testing.assert_close(edges(batch, batch.n_id), inside)
        assert batch.x["a"].equal(torch.cat([steps[row] for row in batch.n_id]))


def test_batches_hold_real_neighbours_and_several_speakers():
    _, data = graph(3200, 40, 16)
    batches = list(sg.GraphLoader(data, 64, shuffle=True, generator=torch.Generator().manual_seed(0)))
    assert min(len(batch.speaker.unique()) for batch in batches) >= 3
    assert sum(len(batch.edge_index[1].unique()) for batch in batches) > 0.8 * 3200  # random batches: 0.27


def test_shuffling_follows_the_generator():
    _, data = graph(100, 5, 4)
    plans = [
        sg.GraphLoader(data, 100, True, torch.Generator().manual_seed(seed)).plan()[0] for seed in (1, 1, 2)
    ]
    assert plans[0].equal(plans[1])
    assert not plans[0].equal(plans[2])
