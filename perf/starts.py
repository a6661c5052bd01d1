"""How long a sandbox takes to start from a cached image, with Docker and without: `python -m perf.starts`.

A start lasts from `create` until the first command, `true`, has ended. `docker_alone` is no sandbox of Clawtree's, but
the engine's own create, start and wait for `true`, with no network. The ways take turns, and each figure is a median.
Run as root, it also measures an ordinary user with subordinate ids, and one with a single id.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median

import docker

from clawtree.actors.sandbox.bubblewrap import image_files
from clawtree.actors.sandbox.selection import open_sandboxes
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.sandboxing import Command, Environment
from tests.support.docker import running_engine
from tests.support.ordinary_user import USERS, ordinary_user
from tests.support.paths import ROOT
from tests.support.registry import shell_layer
from tests.support.rootless_suite import save_image

Start = Callable[[], float]
"""A function that starts one container, removes it, and returns the seconds of its start."""


async def serve_starts(kind: str, image: str) -> None:
    """Start a sandbox for each line of standard input, and print how long that took."""
    sandboxes = await open_sandboxes(SandboxSettings(kind))
    try:
        while await asyncio.to_thread(sys.stdin.readline):
            began = time.perf_counter()
            sandbox_id = await sandboxes.create("/app", {}, Environment(image=image, whole_root=True))
            result = await sandboxes.run(sandbox_id, Command(["true"]))
            seconds = time.perf_counter() - began
            await sandboxes.destroy(sandbox_id)
            if result.code:
                sys.exit(f"`true` failed under {kind}: {result}")
            print(seconds, flush=True)
    finally:
        await sandboxes.close()


@contextmanager
def starting(prefix: list[str], kind: str, image: str) -> Iterator[Start]:
    """Yield the `Start` of one kind of sandbox, in a process of its own. `prefix` ends in `env`'s variables."""
    command = [*prefix, f"PYTHONPATH={ROOT}", sys.executable, "-m", "perf.starts", "--serve", kind, image]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def start() -> float:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield start


def start_in_engine(api: docker.APIClient, image: str) -> float:
    began = time.perf_counter()
    container = api.create_container(image, ["true"], host_config=api.create_host_config(network_mode="none"))
    api.start(container)
    api.wait(container)
    seconds = time.perf_counter() - began
    api.remove_container(container)
    return seconds


def measure(rounds: int) -> dict[str, object]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        stack.callback(image_files.remove, folder / "cache")
        image = save_image(folder / "image.tar", [shell_layer()])
        host = stack.enter_context(running_engine())
        api = stack.enter_context(closing(docker.APIClient(host)))
        api.import_image_from_data(shell_layer(), "clawtree-starts", "1")
        own = ["env", f"DOCKER_HOST={host}", f"CLAWTREE_CACHE={folder}/cache"]
        ways: dict[str, Start] = {
            "docker_alone": lambda: start_in_engine(api, "clawtree-starts:1"),
            "docker": stack.enter_context(starting(own, "docker", "clawtree-starts:1")),
            "bubblewrap": stack.enter_context(starting(own, "bubblewrap", image)),
        }
        for user in USERS if os.geteuid() == 0 else ():
            prefix, _ = stack.enter_context(ordinary_user(user))
            ways[f"bubblewrap_{user}"] = stack.enter_context(starting(prefix, "bubblewrap", image))
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(rounds + 1):
            for name, start in ways.items():
                times[name].append(start())
    start_ms = {name: 1000 * median(seconds[1:]) for name, seconds in times.items()}  # The first fills the cache.
    ours = [name for name in start_ms if name.startswith("bubblewrap")]
    return {
        "start_ms": {name: round(value) for name, value in start_ms.items()},
        "of_docker": {name: round(start_ms[name] / start_ms["docker"], 2) for name in ours},
        "of_docker_alone": {name: round(start_ms[name] / start_ms["docker_alone"], 2) for name in ours},
        "load": round(os.getloadavg()[0], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        asyncio.run(serve_starts(*arguments.serve))
    else:
        print(json.dumps(measure(arguments.rounds), indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
