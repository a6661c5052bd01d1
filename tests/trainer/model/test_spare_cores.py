import itertools

import pytest
import torch

from clawtree.trainer.model import spare_cores
from clawtree.trainer.model.loading import load_model
from clawtree.trainer.model.spare_cores import SpareCores, thread_count


@pytest.mark.parametrize(
    ("own", "idle", "least", "threads"),
    [(1, 0.9, 1, 2), (1, 0.4, 1, 1), (1.8, 0, 1, 2), (1.2, 0, 1, 1), (0.3, 0, 4, 4), (8, 56, 8, 16)],
)
def test_a_process_takes_the_idle_cores_and_gives_back_those_that_others_want(own, idle, least, threads):
    assert thread_count(own, idle, least) == threads


@pytest.mark.parametrize(("least_parameters", "counts"), [(0, [3, 1, 3, 1]), (10**7, [])])
def test_threads_follow_the_load_forward_and_backward_unless_the_model_is_small(
    tiny_model, monkeypatch, least_parameters, counts
):
    clocks = ((second, second, 2 * ((second + 1) // 2)) for second in itertools.count())
    chosen = [0]
    monkeypatch.setattr(SpareCores, "_read_clocks", lambda self: next(clocks))
    monkeypatch.setattr(spare_cores, "usable_cores", lambda: {0, 1, 2})
    monkeypatch.setattr(spare_cores, "cpu_quota", lambda: 3)
    monkeypatch.setattr(spare_cores, "MIN_PARAMETERS", least_parameters)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: chosen[-1])
    model = load_model(tiny_model, "float32", "cpu")
    SpareCores(1).lend_to(model)
    model(torch.arange(5)[None]).logits.sum().backward()
    assert chosen[1:] == counts
