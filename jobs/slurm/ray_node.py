"""Ray on one node of a Slurm job, beside other jobs and other users."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from clawtree.actors.runtime.ray_folder import QUIET_ENV, RayFolder
from clawtree.actors.runtime.temp_folders import orphans, remove
from clawtree.core.errors import ClawtreeError
from clawtree.core.open_files import allow_open_files

OBJECT_STORE_SHARE = 0.2
KILL_TIMEOUT_S = 3
_SHARED_NODE_ENV = {
    "RAY_AUTH_MODE": "token",
    # Ray watches the whole node's memory, and would kill this job's actors for what other jobs use.
    "RAY_memory_monitor_refresh_ms": "0",
}
_UNWANTED = (
    "RAY_AUTH_TOKEN",  # It would outrank the job's own token.
    "ROCR_VISIBLE_DEVICES",  # Slurm sets it for NVIDIA's GPUs too, and Ray refuses to run with it.
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allocation:
    """What Slurm gave the job on one node."""

    cpus: int
    gpus: int
    memory_mb: int

    @classmethod
    def read(cls, variables: Mapping[str, str]) -> "Allocation":
        cpus = int(variables["SLURM_CPUS_ON_NODE"])
        gpus = int(variables.get("SLURM_GPUS_ON_NODE", 0))
        memory_mb = (
            int(variables.get("SLURM_MEM_PER_GPU", 0)) * gpus
            or int(variables.get("SLURM_MEM_PER_NODE", 0))
            or int(variables.get("SLURM_MEM_PER_CPU", 0)) * cpus
            or psutil.virtual_memory().total >> 20  # With --mem=0, or where Slurm does not count memory.
        )
        return cls(cpus, gpus, memory_mb)

    def ray_options(self) -> list[str]:
        """Return the options of `ray start` for this allocation. Without them, Ray counts the whole machine."""
        memory = self.memory_mb << 20
        object_store = int(min(memory * OBJECT_STORE_SHARE, shutil.disk_usage("/dev/shm").free / 2))
        return [
            f"--num-cpus={self.cpus}",
            f"--num-gpus={self.gpus}",
            f"--memory={memory - object_store}",
            f"--object-store-memory={object_store}",
        ]

    def __str__(self) -> str:
        return f"{self.cpus} CPUs, {self.gpus} GPUs and {self.memory_mb / 1024:.1f} GB"


class RayNode:
    """`ray start` as a child of this process. Closing it ends exactly its processes, and removes their files."""

    def __init__(self, token: str) -> None:
        self.name = os.environ["SLURMD_NODENAME"]
        self.allocation = Allocation.read(os.environ)
        self.folder = RayFolder()
        self.token_file = self.folder.path / "auth_token"
        self.token_file.touch(0o600)
        self.token_file.write_text(token)
        inherited = {name: value for name, value in os.environ.items() if name not in _UNWANTED}
        self.environment = inherited | QUIET_ENV | _SHARED_NODE_ENV | {"RAY_AUTH_TOKEN_PATH": str(self.token_file)}
        """The variables of this Ray, and of the programs that join it."""
        self._output = self.folder.path / "ray-start.log"
        self._process: subprocess.Popen[bytes] | None = None

    def start_head(self, dashboard: bool) -> None:
        options = ["--head", "--port=0", "--dashboard-port=0", f"--include-dashboard={dashboard}"]
        self._start(options, self.folder.as_home())

    def start_worker(self, address: str) -> None:
        self._start([f"--address={address}"], {})

    def address(self) -> str:
        """Return the cluster's HOST:PORT once this node has joined it, and until then an empty text."""
        if self._process and self._process.poll() is not None:
            cause = " ".join(self._output.read_text(errors="replace").splitlines()[-5:])
            raise ClawtreeError(f"Ray could not start on {self.name}: {cause}")
        written = self.folder.temp_dir / "ray_current_cluster"
        return written.read_text() if written.exists() else ""

    def close(self) -> None:
        if self._process:
            kill_with_descendants(self._process)
        self.folder.remove()
        for path in orphans(Path(tempfile.gettempdir())):  # The workspaces of sandbox actors that were killed.
            remove(path)

    def _start(self, options: Sequence[str], variables: Mapping[str, str]) -> None:
        allow_open_files()
        ray = [sys.executable, "-P", "-m", "ray.scripts.scripts"]
        place = [f"--temp-dir={self.folder.temp_dir}", *self.allocation.ray_options()]
        log.debug("Starting Ray on %s with %s, and its output in %s", self.name, [*options, *place], self._output)
        with self._output.open("w") as output:
            self._process = subprocess.Popen(
                [*ray, "start", "--block", *options, *place],
                env={**self.environment, **variables, "RAY_START_HOOK": "clawtree.jobs.slurm.ray_ports.use_free_ports"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )


def kill_with_descendants(child: subprocess.Popen[bytes]) -> None:
    """Kill a child and all processes below it, and wait for them."""
    if child.poll() is not None:
        return
    descendants = psutil.Process(child.pid).children(recursive=True)
    child.kill()
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
    child.wait()
    psutil.wait_procs(descendants, timeout=KILL_TIMEOUT_S)
