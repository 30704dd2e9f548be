import pytest
import torch

from speakergraph.nn.packing import Packing, step_sizes
from speakergraph.nn.torch_loops import by_step


@pytest.mark.parametrize("lengths", [[1], [64, 3], [65, 200, 1, 128]])
def test_steps_come_whole_and_in_order_across_blocks(lengths):
    packing = Packing(torch.tensor(lengths))
    expected = [[step] * sum(length > step for length in lengths) for step in range(max(lengths))]
    for last_first, order in [(False, expected), (True, expected[::-1])]:
        steps = by_step(step_sizes(packing.lengths), packing.step, last_first=last_first)
        assert [rows.tolist() for (rows,) in steps] == order
