"""Whole runs of `harness=external`, with the blocking client in threads of the test's own process."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import openai
import psutil
import pytest

from clawtree.api import read_rollouts
from clawtree.proxy.outside.client import Client, RunEnded
from perf.outside.audit import FAULTS, audit
from tests.support.commands import free_port, listening_hosts, metrics, named, run_json, started
from tests.support.manual import follow
from tests.support.proxy import ADMIN_KEY

ENV = {"CLAWTREE_ADMIN_KEY": ADMIN_KEY}


@contextmanager
def agents(port, tasks, count=3):
    """Yield the list of their receipts, and a semaphore on which each rollout waits before it gives its reward."""
    client = Client(f"http://127.0.0.1:{port}", ADMIN_KEY, patience_s=300)
    receipts = []
    may_reward = threading.Semaphore(0)

    def work():
        with suppress(RunEnded):
            for task in tasks:
                with client.rollout(task) as rollout:
                    model = openai.OpenAI(base_url=rollout.base_url, api_key=rollout.api_key, max_retries=0)
                    messages = rollout.messages or [{"role": "user", "content": task}]
                    reply = model.chat.completions.create(model="m", messages=messages, max_tokens=4)
                    may_reward.acquire()
                    if task:
                        rollout.reward = sum((reply.choices[0].message.content or "").encode()) % 2
                receipts.extend(filter(None, [rollout.receipt]))

    with ThreadPoolExecutor(count) as threads:
        working = [threads.submit(work) for _ in range(count)]
        try:
            yield receipts, may_reward
            for each in working:
                each.result(60)
        finally:
            client.has_ended = True
            may_reward.release(1000)


@pytest.mark.long
def test_clients_with_their_own_tasks_outlast_a_lost_replica_and_a_killed_trainer(tmp_path, tiny_model):
    port = free_port()
    words = ["train", "harness=external", f"model={tiny_model}", f"port={port}", "run.dir=run", "ray.dashboard=no"]
    words += ["steps=4", "algorithm.group_size=2", "algorithm.groups_per_step=2", "run.checkpoint_every=1"]
    tasks = map(lambda number: f"task {number // 2}", itertools.count())  # noqa: C417, since threads share it.
    with agents(port, tasks) as (receipts, may_reward):
        with started(tmp_path, *words, env=ENV) as running:
            may_reward.release(2)
            running.wait_until(lambda: len(receipts) == 2)
            assert listening_hosts([psutil.Process(running.process.pid)]) == {"127.0.0.1"}
            (replica,) = named(running.family(), "ServeReplica")
            replica.kill()
            may_reward.release(11)  # More than one step needs, and fewer than all.
            running.wait_until((tmp_path / "run/checkpoints/step-000001").exists)
        may_reward.release(1000)
        with started(tmp_path, *words, env=ENV) as running:
            assert running.process.wait(300) == 0, running.errors
    counts = audit(tmp_path / "run", receipts)
    print(counts, running.errors)
    assert [counts[name] for name in FAULTS] == [0] * len(FAULTS)
    assert counts["trained"] == 16
    assert max(line["logprob_gap"] for line in metrics(tmp_path / "run")) < 1e-3


@pytest.mark.slow
def test_collect_hands_out_a_table_and_its_verifier_scores(tmp_path, tiny_model, shared_ray):
    rows = [{"prompt": f"Say {number}.", "answer": number % 2} for number in range(4)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "reward.py").write_text("def score(attempt):\n    return int(attempt.metadata['answer'])\n")
    port = free_port()
    words = ["collect", "harness=external", "tasks=rows.jsonl", "verifier=reward.py:score", f"model={tiny_model}"]
    with agents(port, itertools.repeat(None)) as (receipts, may_reward):
        may_reward.release(4)
        summary = run_json(tmp_path, *words, f"port={port}", "run.dir=run", env=ENV, ray=shared_ray)
    assert sorted(receipt["score"] for receipt in receipts) == [0, 0, 1, 1]
    assert (summary["mean_score"], summary["faulted"]) == (0.5, 0)
    assert all(rollout.calls[0].request for rollout in read_rollouts(tmp_path / "run"))


@pytest.mark.long
def test_the_how_to_trains_an_agent_outside(tmp_path):
    follow("docs/how-to/outside.md", tmp_path, "1.", "2.", "3.", online=True)
    steps = metrics(tmp_path / "runs/shop")
    assert [(step["harness/external/rollouts"], step["faulted"]) for step in steps] == [(8, 0), (8, 0)]
    assert {rollout.score for rollout in read_rollouts(tmp_path / "runs/shop")} == {0, 1}
