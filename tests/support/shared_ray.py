"""One Ray, with Serve, for the commands of all tests that kill nothing. Run as a program, it lasts until input ends."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

from clawtree.core.storage.disk import cache_folder
from tests.support.commands import guarded_environment
from tests.support.paths import ROOT


@dataclass(frozen=True)
class SharedRay:
    setting: str
    """The argument that makes a command join it."""
    env: dict
    """The variables that such a command needs."""


@contextmanager
def running_ray(folder):
    """Start the Ray in a process of its own. It fails the test by reaching for anything outside this machine."""
    outside = folder / "outside.txt"
    command = [sys.executable, "-m", __name__]
    # Its nodes have a private home, which the workers of a job that joins it keep.
    env = os.environ | guarded_environment(outside) | {"CLAWTREE_CACHE": str(cache_folder())}
    with subprocess.Popen(command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        address, variables = json.loads(owner.stdout.readline())
        yield SharedRay(f"ray.address={address}", variables)
    assert not outside.exists(), outside.read_text()


def main():
    import ray

    from clawtree.actors.runtime.cluster import ray_cluster
    from clawtree.actors.runtime.settings import RaySettings
    from clawtree.jobs.launch.parts.preloads import ROLLOUT_MODULES
    from clawtree.proxy.server.deployment import start_serve

    before = dict(os.environ)
    with ray_cluster(RaySettings(dashboard=False), ROLLOUT_MODULES):
        start_serve()
        variables = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        added = dict(variables.items() - before.items())
        print(json.dumps([ray.get_runtime_context().gcs_address, added]), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
