import pytest
import torch

from speakergraph import matmul


@pytest.mark.parametrize("onednn", sorted({False, matmul.HAS_ONEDNN}))
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [((3,), 4, 5), ((300,), 40, 200), ((4, 60), 200, 40)])
def test_linear_and_its_gradients_match_torch(rows, inputs, outputs, onednn, monkeypatch):
    monkeypatch.setattr(matmul, "HAS_ONEDNN", onednn)
    torch.manual_seed(0)
    leaves = [
        torch.randn(shape, requires_grad=True)
        for shape in [(*rows, inputs + 1), (outputs, inputs + 1), outputs]
    ]
    # Slices, since oneDNN treats operands with gaps between their rows differently.
    operands = leaves[0][..., 1:], leaves[1][:, 1:], leaves[2]
    found, expected = matmul.linear(*operands), torch.nn.functional.linear(*operands)
    probe = torch.randn_like(expected)
    gradients = [torch.autograd.grad(result, leaves, probe) for result in (found, expected)]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("rows", [301, 1345])
def test_whatever_follows_the_rows_in_their_storage_has_no_effect(rows):
    torch.manual_seed(0)
    storage, weight = torch.randn(rows + 100, 40), torch.randn(200, 40)
    storage[rows + 1 :] = torch.nan
    x = storage[1 : rows + 1]
    torch.testing.assert_close(matmul.linear(x, weight), x @ weight.T, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("onednn", sorted({False, matmul.HAS_ONEDNN}))
def test_an_accumulator_adds_products_of_every_size(onednn, monkeypatch):
    monkeypatch.setattr(matmul, "HAS_ONEDNN", onednn)
    torch.manual_seed(0)
    weight, sizes = torch.randn(520, 130), [70, 33, 8, 1]
    add = matmul.accumulator(weight, sizes)
    for size in sizes:
        x, total = torch.randn(size, 130), torch.ones(size, 520)
        add(total, x)
        torch.testing.assert_close(total, 1 + x @ weight.T, atol=1e-4, rtol=1e-4)
