"""`ray up` and a submitted run, on two hosts in namespaces of this machine."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from clawtree.actors.model_files.local import fetch_model
from clawtree.jobs.config.settings import DEFAULT_MODEL
from perf.cluster import hosts

ROOT = Path(__file__).parents[2]
HEAD = "10.77.0.1"
WORKER = "10.77.0.2"
TIMEOUT_S = 900
TRAIN = "clawtree train demo ray.address=auto steps=2 tasks.heldout= algorithm.groups_per_step=2 run.dir=~/run"
MODEL = "model=~/model"
"""A folder that only the head has."""
WATCH = """
import json, time, ray
ray.init(address="auto", logging_level="ERROR")
while len(nodes := [node for node in ray.nodes() if node["Alive"]]) < 2:
    time.sleep(1)
actors = ray._private.state.actors().values()
homes = {node["NodeID"]: node["NodeManagerAddress"] for node in nodes}
places = {actor["ActorClassName"]: homes.get(actor["Address"]["NodeID"]) for actor in actors}
with open("placement.json", "w") as file:
    json.dump([len(nodes), places], file)
"""


def cluster_file(key: Path) -> dict[str, Any]:
    """Return cluster.yaml for the local provider. The hosts have Clawtree already, and nowhere to download from."""
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    for cloud_only in ("available_node_types", "head_node_type", "max_workers", "head_setup_commands"):
        del config[cloud_only]
    for role, cpus in (("head", 0), ("worker", 2)):
        (start,) = (line for line in config[f"{role}_start_ray_commands"] if "ray start" in line)
        options = f"--node-ip-address=$ADDRESS --num-cpus={cpus} --object-store-memory={1 << 30}"
        start = start.replace("65536", "$(ulimit -Hn)")
        start = re.sub(r"systemd-run .*(?=ray start)", "", start)  # The hosts have no systemd.
        config[f"{role}_start_ray_commands"] = [f"{start} {options}"]
    return config | {
        "provider": {"type": "local", "head_ip": HEAD, "worker_ips": [WORKER]},
        "auth": {"ssh_user": "root", "ssh_private_key": str(key)},
        "setup_commands": ["test -f ~/clawtree/clusters/setup.sh"],
    }


def measure(folder: Path) -> dict[str, Any]:
    key = hosts.make_network(folder)
    head = hosts.start_host(folder, "head", HEAD)
    worker = hosts.start_host(folder, "worker", WORKER)
    (head / "watch.py").write_text(WATCH)
    shutil.copytree(fetch_model(DEFAULT_MODEL), head / "model")
    file = folder / "cluster.yaml"
    file.write_text(yaml.safe_dump(cluster_file(key)))
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    laptop = hosts.environment() | dict.fromkeys(("HOME", "RAY_TMPDIR"), str(folder))

    def ray(*words: object) -> str:
        done = subprocess.run(
            ["ray", *map(str, words)],
            cwd=ROOT,
            env=laptop | {"RAY_UP_enable_autoscaler_v2": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
            check=False,
        )
        if done.returncode:
            raise SystemExit(f"ray {words[0]} failed:\n{done.stdout[-6000:]}\n{done.stderr[-3000:]}")
        return done.stdout

    def read_placement() -> Any:
        """Wait for both nodes. Return their number, and the host of each kind of actor."""
        ray("exec", file, "python watch.py")
        return json.loads((head / "placement.json").read_text())

    started = time.monotonic()
    ray("up", "--yes", "--no-config-cache", "--disable-usage-stats", file)
    read_placement()
    up_s = time.monotonic() - started
    # The connection that submits the run has ended before the run begins.
    ray("exec", file, f"ray job submit --no-wait --submission-id run -- {TRAIN} {MODEL}")
    output = ray("exec", file, "ray job logs --follow run")
    if not (head / "run/checkpoints").exists():
        raise SystemExit(f"the run failed:\n{output[-6000:]}")
    summary = json.loads((head / "run/summary.json").read_text())
    nodes, placement = read_placement()
    if (placement["Learner"], placement["Sandbox"]) != (HEAD, WORKER) or (worker / "run").exists():
        raise SystemExit(f"the actors were not on separate hosts: {placement}")
    figures = {name: summary[name] for name in ("steps", "scored", "faulted", "logprob_gap")}
    return {"nodes": nodes, **figures, "up_s": round(up_s), "run_s": round(summary["wall_s"])}


def measure_in_namespaces(arguments: Sequence[str]) -> int:
    """Run `perf.cluster` again, where no host and no process can outlive it. Return its exit code."""
    if os.geteuid() or not (hosts.TOOLS / "usr/sbin/sshd").exists():
        raise SystemExit("perf.cluster makes hosts of its own; as root, run `make .venv/tools/installed` and then it")
    fetch_model(DEFAULT_MODEL)
    with tempfile.TemporaryDirectory() as folder:
        namespaces = ["unshare", "--net", "--pid", "--fork", "--mount", "--mount-proc", "--kill-child"]
        again = [sys.executable, "-m", "perf.cluster", *arguments, "--inside", folder]
        init = [str(hosts.TOOLS / "usr/bin/tini-static"), "--"]
        return subprocess.run([*namespaces, *init, *again], cwd=ROOT, check=False).returncode
