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


@pytest.mark.skipif(not matmul.HAS_ONEDNN, reason="no oneDNN")
def test_onednn_sees_only_the_given_rows_and_nothing_once_it_is_switched_off(monkeypatch):
    seen, onednn = [], matmul._onednn
    monkeypatch.setattr(matmul, "_onednn", lambda x, *rest: seen.append(x) or onednn(x, *rest))
    storage, weight = torch.randn(400, 40), torch.randn(200, 40)
    storage[301:] = torch.nan
    matmul.linear(storage[:301], weight)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        matmul.linear(storage[:301], weight)
    assert [bool(x.isfinite().all()) for x in seen] == [True]
