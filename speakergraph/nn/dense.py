"""Dense layers and activations on the fastest kernels."""

from itertools import pairwise

import torch
from torch import Tensor

from speakergraph.matmul import linear


class Linear(torch.nn.Linear):
    """:class:`torch.nn.Linear` through :func:`speakergraph.matmul.linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def tanh(x: Tensor) -> Tensor:
    """``2 sigmoid(2 x) - 1``. On AMD processors torch's own tanh takes seven times as long as its sigmoid."""
    return (x + x).sigmoid_().mul(2).sub_(1)


def perceptron(*widths: int, dropout: float = 0.0) -> torch.nn.Sequential:
    """Linear layers between successive ``widths``, with ReLU and dropout after all but the last."""
    layers: list[torch.nn.Module] = []
    for before, after in pairwise(widths):
        layers += [Linear(before, after), torch.nn.ReLU(inplace=True), torch.nn.Dropout(dropout)]
    return torch.nn.Sequential(*layers[:-2])


def reset_children(module: torch.nn.Module) -> None:
    """Draw new parameters for everything inside ``module``."""
    for child in module.children():
        getattr(child, "reset_parameters", lambda child=child: reset_children(child))()
