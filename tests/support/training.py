"""Short trainings, which run alike on one rank or several."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

from torch.profiler import ProfilerActivity, profile

from clawtree.core.storage.checkpoints import Checkpoint, DataPosition
from clawtree.trainer.model.policy import PolicyModel
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.records import random_groups


def train_step(model, run_dir, step, name="ppo", placement=None, **learner):
    """Go on from the checkpoint of the step before, and save this one. Return the metrics and the merged weights."""
    before, after = (Checkpoint(run_dir / str(n), n, DataPosition()) for n in (step - 1, step))
    algorithm = AlgorithmSettings(name, max_staleness=9, value_warmup=0, kl=0.1)
    settings = LearnerSettings(lr=1e-3, critic_lr=1e-3, pass_tokens=20, minibatches=2, **learner)
    trainer = Trainer(model, algorithm, settings, placement, resume=before if step > 1 else None)
    metrics = trainer.step(random_groups(random.Random(step + 4))).metrics
    after.path.mkdir(parents=True, exist_ok=True)
    trainer.snapshot().write(after.path)
    return metrics, {name: weight.cpu() for name, weight in trainer.weights()}


def peak_bytes(action):
    """The most that PyTorch's CPU allocator holds for `action` at a time."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        action()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def loading_bytes(model, placement):
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # The profiler sees one thread.
    return peak_bytes(lambda: PolicyModel(model, "policy", LearnerSettings(), placement))


def small_trainer(model, placement, **learner):
    """With a critic, after one step."""
    algorithm = AlgorithmSettings("ppo", value_warmup=0, max_staleness=9)
    trainer = Trainer(model, algorithm, LearnerSettings(lr=1e-2, **learner), placement)
    trainer.step(random_groups(random.Random(0)))
    return trainer


def saved_beside_a_step(model, folder, placement):
    """Write one state twice, the second time during a step. Return the name of what that writing raised."""
    trainer = small_trainer(model, placement)
    for name in ("at-once", "late"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    trainer.snapshot().write(folder / "at-once")
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(trainer.snapshot().write, folder / "late")
        trainer.step(random_groups(random.Random(1)))
    return writing.exception() and type(writing.exception()).__name__
