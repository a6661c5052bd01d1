"""One training run, in which this process stands in for the engine and the rollout workers."""

import asyncio
import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch
from transformers import LlamaForCausalLM

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.bench.scoring.replies import ReplyScorer
from clawtree.core.records.rollout import Call
from clawtree.core.records.tokens import floats, ints
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.scoring import plan_scoring
from clawtree.jobs.plan.task_sets import load_task_sets
from clawtree.jobs.train.tasks import plan_training_tasks
from clawtree.trainer.trainer import Trainer
from perf.curriculum.workload import WORDS, encode

EVAL_EVERY = 5


@dataclass(frozen=True)
class Curve:
    """A run's held-out scores, by the rollouts that it had made."""

    scores: dict[int, float]
    signal_fraction: float
    """The share of its groups that gave a gradient."""

    def rollouts_to(self, target: float) -> int | None:
        return next((rollouts for rollouts, score in self.scores.items() if score >= target), None)


async def train(folder: Path, overrides: list[str], target: float = math.inf) -> Curve:
    """Train the workload in `folder`, up to its last step or until its held-out score reaches `target`."""
    tables = [f"tasks={folder}/train.jsonl", f"tasks.heldout={folder}/test.jsonl", "verifier=exact"]
    settings = load_settings(None, [*tables, "algorithm.max_staleness=0", "learner.recompute=false", *overrides])
    algorithm = settings.algorithm
    sets = load_task_sets(JOBS["train"], settings)
    assert sets.heldout is not None
    heldout = [sets.heldout[index] for index in range(len(sets.heldout))]
    prompts = torch.tensor([encode(task.prompt) for task in heldout])
    answers = torch.tensor([WORDS.index(task.metadata["answer"]) for task in heldout])
    scorer = ReplyScorer(await plan_scoring(settings, ""))
    trainer = Trainer(folder / "model", algorithm, settings.learner, seed=settings.seed)
    sampler = LlamaForCausalLM.from_pretrained(folder / "model").requires_grad_(False)

    def heldout_score() -> float:
        """Return the expected score at temperature 1, which is exact for replies of one word."""
        return sampler(prompts).logits[:, -1].softmax(-1).gather(1, answers[:, None]).mean().item()

    scores = {0: heldout_score()}
    signals = []
    with tempfile.TemporaryDirectory(dir=folder) as run_dir:
        tasks = plan_training_tasks(Path(run_dir), settings, sets.tasks, sets.heldout, DataPosition(), [])
        buffer = RolloutBuffer(Path(run_dir), {"chat": 1}, settings.seed, retries=0)
        schedule = Schedule(algorithm.groups_per_step, 0, 0, settings.steps, DataPosition())
        await buffer.start_training(sets.tasks, schedule, algorithm, order=tasks.order, screening=tasks.screening)
        for step in range(1, settings.steps + 1):
            assignments = [await buffer.assign() for _ in range(algorithm.groups_per_step * algorithm.group_size)]
            await _roll_out(assignments, sampler, scorer, buffer)
            groups = PackedBatch.read(Path(run_dir), (await buffer.take()).groups).unpack()
            signals += [not algorithm.has_zero_variance(group) for group in groups]
            trainer.step(groups)
            sampler.load_state_dict(dict(trainer.weights()))
            await buffer.set_version(step)
            if step % EVAL_EVERY == 0:
                scores[(await buffer.status()).scored] = heldout_score()
            if max(scores.values()) >= target:
                break
        await buffer.close()
    return Curve(scores, fmean(signals))


async def _roll_out(
    assignments: list[Assignment], sampler: LlamaForCausalLM, scorer: ReplyScorer, buffer: RolloutBuffer
) -> None:
    """Sample a reply of one word for each assignment, and report it with its score."""
    prompts = [encode(assignment.task.prompt) for assignment in assignments]
    distributions = sampler(torch.tensor(prompts)).logits[:, -1].log_softmax(-1)
    reports = []
    for assignment, prompt, logprobs in zip(assignments, prompts, distributions, strict=True):
        token = int(torch.multinomial(logprobs.exp(), 1, generator=torch.Generator().manual_seed(assignment.seed)))
        call = Call(
            added=ints(prompt),
            reply=ints([token]),
            logprobs=floats([logprobs[token].item()]),
            versions=ints([assignment.version]),
        )
        verdict = await scorer.grade_reply(assignment.task, WORDS[token])
        reports.append(buffer.report(assignment, replace(assignment.new_rollout(), calls=[call], score=verdict.score)))
    await asyncio.gather(*reports)
