"""Linear layers for decoding on several cores, which divide the weights among the threads.

With few rows, a product takes about as long to read and pack its weights as to multiply. MKL divides the rows, so that
every thread reads and packs all weights.
"""

import math

import torch
from torch import Tensor, nn

MAX_ROWS = 256
"""The most rows that are split. With more, the time of the weights is too small to matter."""


class SplitLinear(nn.Linear):
    """A linear layer that computes few rows as one batch of products, each with a slice of the weights."""

    def forward(self, hidden: Tensor) -> Tensor:
        rows = hidden.numel() // self.in_features
        threads = torch.get_num_threads()
        slices = math.gcd(self.out_features, threads)
        if threads == 1 or slices < threads or rows > MAX_ROWS:
            return super().forward(hidden)
        inputs = hidden.reshape(rows, self.in_features).expand(slices, -1, -1)
        products = torch.bmm(inputs, self.weight.view(slices, -1, self.in_features).mT)
        output = products.transpose(0, 1).reshape(*hidden.shape[:-1], self.out_features)
        return output if self.bias is None else output + self.bias


def split_linear_layers(model: nn.Module) -> None:
    """Make a model's plain float32 linear layers split ones. Their parameters stay as they are."""
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.dtype == torch.float32 and module.weight.is_contiguous():
            module.__class__ = SplitLinear
