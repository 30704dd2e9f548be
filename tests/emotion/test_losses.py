import torch
from torch.nn import functional

import speakergraph as sg
from speakergraph.emotion.losses import BalancedLoss
from speakergraph.emotion.mixup import mix_up


def test_one_of_many_loss_is_the_mean_over_classes():
    torch.manual_seed(0)
    y, logits = torch.tensor([0, 0, 0, 0, 1, 2]), torch.randn(6, 3)
    loss = BalancedLoss(y, 3, binary=False)
    torch.testing.assert_close(
        loss(logits, loss.targets(y)).mean(), functional.cross_entropy(logits, y, 1 / y.bincount())
    )


def test_binary_loss_weighs_present_and_absent_equally_and_skips_nan():
    y, logits = torch.tensor([[1.0], [0], [0], [0], [torch.nan]]), torch.tensor([[2.0], [1], [0], [-1], [9]])
    loss = BalancedLoss(y, 1, binary=True)
    expected = (functional.softplus(-logits[0, 0]) + functional.softplus(logits[1:4]).mean()) / 2
    torch.testing.assert_close(loss(logits, loss.targets(y)).mean(), expected)


def test_mixup_blends_features_and_targets_alike():
    torch.manual_seed(0)
    targets, lengths = torch.eye(5), torch.tensor([1, 4, 2, 7, 3])
    batch = sg.utterance_graph(
        {"a": [row.repeat(n, 1) for row, n in zip(targets, lengths, strict=True)]}, speaker="abcde"
    )
    mixed = mix_up(batch, targets[:, None], 0.5)[:, 0]
    torch.testing.assert_close(batch.x["a"], mixed.repeat_interleave(lengths, 0))
    assert 0.5 <= mixed.diagonal().min() < 1
