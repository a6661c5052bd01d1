import pytest
import torch
from torch import nn

from clawtree.actors.engine.embedded.kernels.split_linear import SplitLinear, split_linear_layers


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("threads", [1, 2, 3, 5])
def test_a_split_layer_computes_what_the_plain_one_does(monkeypatch, threads, bias):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    layer = nn.Linear(7, 12, bias=bias)
    draws = torch.Generator().manual_seed(0)
    inputs = [torch.randn(*rows, 7, generator=draws) for rows in [(), (0,), (1, 5), (3, 4), (300,)]]
    expected = list(map(layer, inputs))
    split_linear_layers(layer)
    assert type(layer) is SplitLinear
    torch.testing.assert_close(list(map(layer, inputs)), expected)
