import pytest

from perf.engine.__main__ import CONTENDERS, summarise
from perf.engine.workload import GROUP_SIZE, Reference, Workload
from tests.support.models import save_model

PREAMBLE = list(range(20, 90))
WORKLOAD = Workload([[*PREAMBLE, 5, 6, 7], [*PREAMBLE, 8, 9]], {0: [30, 31], GROUP_SIZE: [32], 9: [33]}, reply_tokens=4)
PEERS = [
    pytest.param(name, marks=pytest.mark.long) for name in ("llama.cpp-unified", "llama.cpp-separate", "vllm-eager")
]


@pytest.mark.parametrize("contender", [pytest.param("embedded", marks=pytest.mark.slow), *PEERS])
def test_a_contender_samples_from_the_model_and_a_wrong_logprob_shows(tmp_path, contender):
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
    model = save_model(tmp_path, "llama", tie_word_embeddings=True, max_position_embeddings=8192, **sizes)
    with CONTENDERS[contender].running(model, 1) as sampler:
        WORKLOAD.run(sampler)
        sampler.clear()
        rollouts = WORKLOAD.run(sampler)
    assert [number for number, turns in enumerate(rollouts) if len(turns) == 2] == [0, GROUP_SIZE, 9]
    assert len({tuple(turns[0].reply.tokens) for turns in rollouts}) > GROUP_SIZE
    reference = Reference(model, WORKLOAD)
    assert reference.largest_gap(rollouts) < 1e-3
    rollouts[GROUP_SIZE][1].reply.logprobs[-1] += 0.01
    assert reference.largest_gap(rollouts) > 0.009


def test_the_speedup_is_over_the_fastest_peer():
    seconds = {"embedded": 2, "slow": 9, "fast": 3}
    report = summarise({"demo": {name: {"seconds": each, "logprob_gap": 0.01} for name, each in seconds.items()}})
    assert report["speedup_vs_best_peer"] == {"demo": 1.5}
    assert not report["exact"]
