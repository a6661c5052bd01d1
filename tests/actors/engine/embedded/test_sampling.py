import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from clawtree.actors.engine.embedded.sampling import truncated


@pytest.mark.parametrize(("top_k", "top_p"), [(1, 1.0), (0, 0.6), (5, 0.9), (0, 0.001), (500, 1.0)])
def test_top_k_and_top_p_cut_as_in_transformers(top_k, top_p):
    logits = torch.randn(1, 50, generator=torch.Generator().manual_seed(0))
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 50)(None, logits))
    torch.testing.assert_close(truncated(logits[0].log_softmax(-1), top_k, top_p), expected[0].log_softmax(-1))
