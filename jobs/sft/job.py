"""The `sft` job: supervised fine-tuning. It starts the learner, and no engine."""

import logging
import math
import time
from contextlib import closing
from typing import TYPE_CHECKING, Any

from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.core.errors import require
from clawtree.core.storage.checkpoints import Checkpoint, checkpoint_to_resume, last_checkpoint, resume_point
from clawtree.jobs.config.sft_settings import SftSettings
from clawtree.jobs.launch.restarts import run_with_restarts
from clawtree.jobs.launch.run_actors import RunActors
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.reporting.metrics_logger import TensorBoardLogger
from clawtree.jobs.reporting.notebook import StepCallback, show_steps
from clawtree.jobs.sft.examples import Examples
from clawtree.jobs.train.stepping import (
    MAX_SKIPPED_STEPS,
    count_skipped,
    finish_before_failing,
    finish_saving,
    save_before_stopping,
    saved_step,
    start_saving,
    wait_for_model,
)
from clawtree.trainer.schedule import share_of_peak
from clawtree.trainer.settings import AlgorithmSettings

if TYPE_CHECKING:
    from clawtree.actors.learner.learner import Learner


log = logging.getLogger(__name__)


def run_fine_tuning(plan: Plan, examples: Examples, on_step: StepCallback | None = None) -> dict[str, Any]:
    """Fine-tune on the examples, or resume the run in the plan's folder, and return its summary."""
    folder = plan.folder
    steps = examples.steps(plan.settings.sft)
    started = time.monotonic()
    earlier = folder.read_summary() if last_checkpoint(folder.path) else {}
    summary = {
        "conversations": len(examples.conversations),
        "too_long": examples.too_long,
        "unreadable": examples.unreadable,
        "data_digest": examples.digest(),
    }
    require(
        earlier.get("data_digest") in (None, summary["data_digest"]),
        f"{folder.path} was started on other data or another tokenizer; restore those, or name a new run.dir",
    )
    checked = [checkpoint_to_resume(folder.path)]
    start, _ = resume_point(checked[0])
    require(start <= steps, f"{folder.path} is already at step {start}; raise sft.epochs")

    def begin() -> Checkpoint | None:
        """Return the checkpoint to resume from. The first launch does not read its checkpoint a second time."""
        return checked.pop() if checked else checkpoint_to_resume(folder.path)

    def write_summary() -> dict[str, Any]:
        lines = folder.rewind_metrics(saved_step(folder.path))
        last_epoch = [line["loss"] for line in lines[-steps // plan.settings.sft.epochs :] if "loss" in line]
        whole = summary | {
            "steps": len(lines),
            "finished": len(lines) >= steps,
            "loss": sum(last_epoch) / len(last_epoch) if last_epoch else None,
            "tokens": {name: sum(line[f"tokens/{name}"] for line in lines) for name in ("chains", "forest", "trained")},
            "wall_s": round(earlier.get("wall_s", 0) + time.monotonic() - started, 1),
        }
        folder.write_summary(whole)
        return whole

    write_summary()
    try:
        if start < steps:
            run_with_restarts(
                plan,
                begin,
                lambda run_actors, resume: _fine_tune(plan, examples, run_actors, resume, on_step),
                lambda _: saved_step(folder.path),
            )
    finally:
        result = write_summary()
    return result


def learning_rate(step: int, steps: int, settings: SftSettings) -> float:
    """Return a step's learning rate, under a linear warm-up and cosine decay. Steps count from 1."""
    warmup = math.ceil(settings.warmup * steps)
    return settings.lr * share_of_peak(step, steps, warmup, "cosine")


def _fine_tune(
    plan: Plan, examples: Examples, run_actors: RunActors, resume: Checkpoint | None, on_step: StepCallback | None
) -> None:
    settings = plan.settings
    supervisor = run_actors.supervisor
    start = resume.step if resume else 0
    steps = examples.steps(settings.sft)
    keep = settings.run.keep_checkpoints
    skipped = 0
    if resume:
        log.info("Resuming from step %d", start)
    plan.folder.rewind_metrics(start)
    learner = _start_learner(plan, run_actors, resume)
    with closing(TensorBoardLogger(plan.folder, start)) as tensorboard:
        try:
            for step in range(start + 1, steps + 1):
                supervisor.raise_if_stopping()
                batch = examples.batch(step, settings.sft, settings.seed)
                lr = learning_rate(step, steps, settings.sft)
                title = f"step {step}/{steps}"
                metrics = supervisor.get(submit(learner.remote.sft_step, batch, lr), title, interruptible=False)
                plan.folder.append_metrics({"step": step, **metrics})
                tensorboard.log_scalars(step, metrics)
                log.info("%s | loss %.3f | %.0f s", title, metrics.get("loss", math.nan), metrics["time/train_s"])
                skipped = count_skipped(skipped, metrics["skipped_fraction"], min(MAX_SKIPPED_STEPS, steps))
                if step % settings.run.checkpoint_every == 0 or step == steps:
                    start_saving(supervisor, learner, keep)
                show_steps(step, steps)
                if on_step:
                    on_step({"step": step, **metrics})
            finish_saving(supervisor, learner)
        except KeyboardInterrupt:
            save_before_stopping(supervisor, learner, keep)
            raise
        except Exception:
            finish_before_failing(supervisor, learner)
            raise


def _start_learner(plan: Plan, run_actors: RunActors, resume: Checkpoint | None) -> Actor["Learner"]:
    settings = plan.settings
    learner_plan = LearnerPlan(
        model=plan.model,
        algorithm=AlgorithmSettings(),
        settings=settings.learner,
        temperature=1.0,
        seed=settings.seed,
        compute=run_actors.hardware.compute,
        run_dir=plan.folder.path,
        resume=resume,
        context=plan.context,
    )
    learner = run_actors.start_learner(learner_plan, [])
    run_actors.wait_until_ready()
    wait_for_model(run_actors.supervisor, submit(learner.remote.start))
    return learner
