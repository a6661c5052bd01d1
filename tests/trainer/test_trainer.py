import math

import pytest
import torch

from clawtree.core.errors import ClawtreeError, InputError
from clawtree.core.storage.checkpoints import DataPosition, list_checkpoints, new_checkpoint
from clawtree.trainer.algorithms import grpo
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.model.ranks import Ranks
from clawtree.trainer.optimizer import Optimizer
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.models import save_model
from tests.support.records import make_call, make_rollout
from tests.support.training import peak_bytes


def pair(version=0, logprob=-7.0):
    """Token 8 earns 1 and token 9 earns 0."""
    return [make_rollout([make_call([5, 6], [token], version, logprob)], score=9.0 - token) for token in (8, 9)]


def make_trainer(model, resume=None, name="grpo", value_warmup=0, **settings):
    return Trainer(
        model,
        AlgorithmSettings(name, value_warmup=value_warmup),
        LearnerSettings(**{"lr": 1e-2} | settings),
        resume=resume,
    )


def weights(trainer):
    return torch.cat([weight.flatten() for _, weight in trainer.weights()])


def test_advantages_use_the_population_deviation():
    scores = [make_rollout(score=score) for score in (1.0, 0.0, 0.0, 0.0)]
    assert grpo.advantages(scores, AlgorithmSettings()) == pytest.approx([3**0.5, *[-(3**-0.5)] * 3], abs=1e-4)
    assert grpo.advantages([make_rollout(score=0.1)] * 3, AlgorithmSettings()) == [0, 0, 0]
    assert grpo.advantages(scores, AlgorithmSettings(standardise=False)) == [0.75, -0.25, -0.25, -0.25]


def test_a_step_favours_the_better_reply(tiny_model):
    trainer, forest = make_trainer(tiny_model), build_forest(pair())
    before = trainer.logprobs(forest)
    result = trainer.step([pair()])
    change = trainer.logprobs(forest) - before
    assert change[0] > 0 > change[1]
    assert result.on_policy_gap == pytest.approx(float((before + 7).abs().mean()))
    assert trainer.step([pair(version=0)]).on_policy_gap is None


def test_clipping_acts_from_the_second_minibatch(tiny_model):
    assert make_trainer(tiny_model).step([pair(), pair()]).metrics["clip_fraction"] == 0
    assert make_trainer(tiny_model, minibatches=2).step([pair(), pair()]).metrics["clip_fraction"] == 0.5


def test_a_second_epoch_is_clipped_against_the_policy_of_the_first(tiny_model):
    metrics = make_trainer(tiny_model, epochs=2).step([pair()]).metrics
    assert (metrics["clip_fraction"], metrics["passes"]) == (0.5, 2)


def test_gspo_clips_whole_rollouts_within_its_own_narrow_bounds(tiny_model):
    group = [make_rollout([make_call([5], [token, 3, 4], logprob=-7)], score=9.0 - token) for token in (8, 9)]
    fractions = [
        make_trainer(tiny_model, name=name, epochs=2, lr=1e-5).step([group]).metrics["clip_fraction"]
        for name in ("grpo", "gspo")
    ]
    assert fractions == [0, 0.5]


def test_during_the_warm_up_only_the_critic_learns(tiny_model):
    trainer = make_trainer(tiny_model, name="ppo", value_warmup=30, critic_lr=2e-3)
    before = weights(trainer)
    results = [trainer.step([pair(version)]) for version in range(30)]
    assert torch.equal(weights(trainer), before) and results[-1].on_policy_gap > 0
    assert results[0].metrics["value"] == 0 and results[-1].metrics["value"] == pytest.approx(0.5, abs=0.1)
    assert trainer.step([pair(30)]).metrics["grad_norm"] > 0 and not torch.equal(weights(trainer), before)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("offload", [False, True])
def test_the_optimizer_is_adamw_behind_clipping(offload, device):
    ours, theirs = (torch.nn.Parameter(torch.arange(6.0, device=device).view(2, 3)) for _ in range(2))
    optimizer = Optimizer({"w": ours}, 0.1, LearnerSettings(weight_decay=0.2, offload_optimizer=offload), Ranks())
    plain = torch.optim.AdamW([theirs], 0.1, betas=(0.9, 0.98), weight_decay=0.2)
    for size in (0.01, 5, 0.1):
        ours.grad = size * torch.randn_like(ours)
        theirs.grad = ours.grad.clone()
        assert optimizer.step() == pytest.approx(float(torch.nn.utils.clip_grad_norm_(theirs, 1)))
        plain.step()
    torch.testing.assert_close(ours, theirs)
    assert optimizer.moments["w"][0].device.type == ("cpu" if offload else device)


@pytest.mark.parametrize("recompute", [False, True])
def test_ten_times_the_rollouts_take_no_more_memory(tiny_model, recompute):
    def peak(count):
        calls = (make_call(range(10, 210), [n, *range(40)], logprob=-6) for n in range(count))
        group = [make_rollout([call], score=n % 2) for n, call in enumerate(calls)]
        trainer = make_trainer(tiny_model, pass_tokens=256, recompute=recompute)
        return peak_bytes(lambda: trainer.step([group]))

    assert peak(120) < 1.2 * peak(12)


def test_a_token_past_the_staleness_bound_is_refused(tiny_model):
    trainer = make_trainer(tiny_model)
    assert [trainer.step([pair()]).metrics["max_staleness"] for _ in range(2)] == [0, 1]
    with pytest.raises(ClawtreeError, match="max_staleness=1"):
        trainer.step([pair()])


def test_a_gradient_that_is_not_finite_changes_nothing(tiny_model):
    trainer = make_trainer(tiny_model)
    before = weights(trainer)
    result = trainer.step([pair(logprob=math.nan)])
    assert result.metrics["skipped_fraction"] == 1 and result.on_policy_gap is None
    assert torch.equal(weights(trainer), before)


@pytest.mark.parametrize("options", [{}, {"name": "ppo"}, {"name": "ppo", "lora_rank": 2}])
def test_a_resumed_trainer_takes_the_same_next_step(tiny_model, tmp_path, options):
    trainer = make_trainer(tiny_model, **options)
    trainer.step([pair()])
    with new_checkpoint(tmp_path, 1, DataPosition(), keep=1) as checkpoint:
        trainer.snapshot().write(checkpoint.path)
    resumed = make_trainer(tiny_model, list_checkpoints(tmp_path)[0], **options)
    for each in (trainer, resumed):
        each.step([pair(version=1)])
    assert resumed.version == 2 and torch.equal(weights(resumed), weights(trainer))
    (path,) = tmp_path.glob("checkpoints/*/optimizer.safetensors")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"optimizer\*.safetensors cannot be read"):
        make_trainer(tiny_model, list_checkpoints(tmp_path)[0], **options)


def test_open_passes_share_one_cast_of_the_weights(tmp_path):
    model = save_model(tmp_path, hidden_size=128, intermediate_size=1024)
    group = [make_rollout([make_call(range(10, 40), [n], logprob=-6)], score=n) for n in (0, 1)]

    def peak(pass_tokens):
        settings = LearnerSettings(pass_tokens=pass_tokens, recompute=False)
        trainer = Trainer(model, AlgorithmSettings(), settings, Placement(dtype="bfloat16"))
        return peak_bytes(lambda: trainer.step([group]))

    assert peak(3) < 1.5 * peak(64)


def test_dropout_stays_off_while_layers_recompute(tmp_path):
    trainer = make_trainer(save_model(tmp_path, "phi3", resid_pdrop=0.5), recompute=True)
    forest = build_forest(pair())
    assert torch.equal(trainer.logprobs(forest), trainer.logprobs(forest))
    runs = []
    trainer.policy.network.model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: runs.append(1))
    trainer.step([pair()])
    assert len(runs) == 2
