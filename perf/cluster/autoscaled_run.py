"""`clawtree train` through the real Claude Code, on a cluster that starts with no workers."""

import json
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray._private import state

from perf.cluster.autoscaling import FAKE_HEAD_NODE_ID, IDLE_TIMEOUT_S, autoscaling_cluster
from tests.support.commands import CLAWTREE, wait_until

TIMEOUT_S = 3 * 3600
RELEASE_TIMEOUT_S = IDLE_TIMEOUT_S + 120
SETTINGS = [
    "steps=2",
    "device=cpu",
    "tasks=chores:train",
    "harness=claude-code",
    "harness.profile=small",
    "harness.max_turns=2",
    "sampling.max_tokens=32",
    "algorithm.groups_per_step=2",
    "algorithm.group_size=2",
    # One machine cannot fill a node of 32 cores, so each rollout claims half of one.
    "rollouts.concurrency=4",
    "rollouts.cpus=16",
]
SANDBOX_ACTORS = ("Sandbox", "Harness", "RolloutWorker")


def measure(overrides: Sequence[str]) -> dict[str, Any]:
    with TemporaryDirectory() as folder, autoscaling_cluster() as cluster:
        if cluster.workers():
            raise SystemExit("the cluster has workers before the run")
        words = [*SETTINGS, *overrides, f"ray.address={cluster.address}", f"run.dir={folder}/run"]
        run = subprocess.run([CLAWTREE, "train", *words, "--json"], stdout=subprocess.PIPE, timeout=TIMEOUT_S)
        if run.returncode:
            raise SystemExit("the run failed")
        ended = time.monotonic()
        with suppress(AssertionError):  # A timeout shows in `nodes_left`.
            wait_until(lambda: not cluster.workers(), RELEASE_TIMEOUT_S)
        summary = json.loads(run.stdout)
        sandboxes = [actor for actor in state.actors().values() if actor["ActorClassName"] in SANDBOX_ACTORS]
        node_ids = [actor["Address"]["NodeID"] for actor in sandboxes]
        return {
            "nodes_started": len(ray.nodes()) - 1,
            "sandbox_nodes_used": len(set(node_ids)),
            **{name: summary[name] for name in ("steps", "scored", "faulted", "logprob_gap")},
            "sandboxes_on_head": node_ids.count(FAKE_HEAD_NODE_ID),
            "nodes_left": len(cluster.workers()),
            "run_s": round(summary["wall_s"]),
            "release_s": round(time.monotonic() - ended),
        }
