"""Where the ways run. Each place is a process of its own, which prints one outcome a line."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from clawtree.actors.sandbox.limits.limiter import CgroupLimiter, writable_cgroups
from clawtree.actors.sandbox.settings import SandboxSettings
from perf.cheats import escaping, planting
from perf.cheats.planting import SYSTEM_FOLDER
from perf.cheats.stage import SANDBOX, Outcome, try_ways
from perf.cheats.way import Way
from tests.support.commands import wait_until
from tests.support.docker import import_full_image, running_engine

WAYS = [
    *planting.SIGHT,
    *planting.LINKS,
    *planting.PLANTED,
    *planting.PROGRAMS,
    *planting.ROOT,
    *planting.LIVE,
    *planting.INPUTS,
    *escaping.CALLS,
    *escaping.SANDBOX,
]
PLACES = ("bubblewrap-root", "bubblewrap-user", "docker")
PROJECT = Path(__file__).parents[2]
NOBODY = "65534"
JOB_MEMORY_MB = 1200
SMALL_DISK_MB = 96
_SMALL_DISK = "/usr/local/src"


def outcomes_in(place: str, only: Sequence[str]) -> Iterator[Outcome]:
    """Try the ways whose names have any of the words in `only`, or all. Only root can lay out every feature."""
    with ExitStack() as stack:
        env = dict(os.environ)
        features: list[str] = []
        wrapper: list[str] = []
        if place == "docker":
            env["DOCKER_HOST"] = stack.enter_context(running_engine())
            env["CHEATS_IMAGE"] = import_full_image(env["DOCKER_HOST"])
            features = ["docker"]
        elif os.geteuid() == 0:
            features = ["system install", "small disk"]
            wrapper = _namespace_command()
            if place == "bubblewrap-user":
                env |= {"HOME": "/tmp", "CLAWTREE_CACHE": f"{SYSTEM_FOLDER}/cache"}
                wrapper += ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            if cgroups := writable_cgroups():
                job = CgroupLimiter(cgroups, SandboxSettings(memory_mb=JOB_MEMORY_MB, processes=2048))
                stack.callback(wait_until, job.close, 30)
                wrapper = job.wrap(wrapper)
                features.append("memory limit")
        command = [*wrapper, sys.executable, "-m", "perf.cheats.places", json.dumps([features, list(only)])]
        with subprocess.Popen(command, cwd=PROJECT, env=env, stdout=subprocess.PIPE, text=True) as process:
            yield from (Outcome(**json.loads(line)) for line in process.stdout or ())
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)


def _namespace_command() -> list[str]:
    """Return the command prefix for a private mount namespace with a system-wide Clawtree and a small disk.

    Any user can run this Python in it.
    """
    words = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    needed = [Path(sys.base_prefix), PROJECT]
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & 0o001}
    for folder in sorted(closed):
        words += ["--tmpfs", str(folder)]
    for path in needed:
        words += [*_folders(path.parents[::-1]), "--ro-bind", str(path), str(path)]
    installed = Path(SYSTEM_FOLDER, "lib/python3/site-packages/clawtree")
    words += ["--perms", "1777", "--tmpfs", SYSTEM_FOLDER, *_folders([*installed.parents[::-1], installed])]
    words += ["--ro-bind", str(PROJECT / "bench"), str(installed / "bench")]
    return [*words, "--perms", "1777", "--size", str(SMALL_DISK_MB << 20), "--tmpfs", _SMALL_DISK]


def _folders(paths: Sequence[Path]) -> list[str]:
    return [word for path in paths for word in ("--dir", str(path))]


async def _print_outcomes(ways: list[Way], features: list[str]) -> None:
    sandbox = replace(SANDBOX, name="bubblewrap")
    if "docker" in features:
        sandbox = replace(SANDBOX, name="docker", image=os.environ["CHEATS_IMAGE"])
    with tempfile.TemporaryDirectory(dir=SYSTEM_FOLDER if "system install" in features else None) as tasks:
        os.chmod(tasks, 0o755)
        async for outcome in try_ways(ways, sandbox, Path(tasks)):
            print(json.dumps(asdict(outcome)), flush=True)


def _run_here(features: list[str], only: list[str]) -> None:
    ways = [way for way in WAYS if way.needs in (None, *features)]
    ways = [way for way in ways if not only or any(word in way.name for word in only)]
    asyncio.run(_print_outcomes([way for way in ways if way.needs != "small disk"], features))
    if on_small_disk := [way for way in ways if way.needs == "small disk"]:
        tempfile.tempdir = _SMALL_DISK
        asyncio.run(_print_outcomes(on_small_disk, features))


if __name__ == "__main__":
    _run_here(*json.loads(sys.argv[1]))
