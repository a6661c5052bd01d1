"""A real Slurm with two nodes, in namespaces of its own. Its GPUs are device files that stand for none."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.commands import wait_until

TOOLS = Path(sys.prefix, "slurm")
SCRIPT = Path(__file__).parents[2] / "clusters/slurm.sbatch"
GRACE_S = 300
_CONFIG = """
ClusterName=test
SlurmctldHost=node1
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MessageTimeout=60
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=node[1-2] CPUs=32 RealMemory=262144 Gres=gpu:4
PartitionName=shared Nodes=ALL Default=YES PriorityTier=1 GraceTime={grace_s}
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


class Slurm:
    def __init__(self, first, environment):
        self._first = first
        self._environment = environment
        self._pattern = f"clawtree-{os.stat(f'/proc/{first.pid}/ns/pid').st_ino:x}-*"
        self._earlier_files = set(Path("/tmp").glob(self._pattern))  # Linux reuses a namespace's number.

    def command(self, *words, cwd="/"):
        """The words that run a command on the first node."""
        return ["nsenter", f"--target={self._first.pid}", "--all", f"--wdns={cwd}", *map(str, words)]

    def attempt(self, *words, cwd="/", env=None):
        variables = self._environment | (env or {})
        command = self.command(*words, cwd=cwd)
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300, check=False)

    def run(self, *words, **options):
        done = self.attempt(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def submit(self, folder, options, *words, env=None):
        """The shipped script, from `folder`."""
        number = self.run("sbatch", "--parsable", *options.split(), SCRIPT, *words, cwd=folder, env=env)
        return Job(self, number.strip(), folder)

    def processes(self):
        return set(self._first.children(recursive=True))

    def temporary_files(self):
        """Those that Clawtree's processes have made on its nodes."""
        return set(Path("/tmp").glob(self._pattern)) - self._earlier_files


class Job:
    def __init__(self, slurm, number, folder):
        self.number = number
        self._slurm = slurm
        self._log = folder / f"clawtree-{number}.log"

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S*)", self._slurm.run("scontrol", "show", "job", self.number))[1]

    def has_ended(self):
        return self["JobState"] not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "REQUEUED")

    def wait_until(self, condition):
        wait_until(lambda: condition() or self._ended_by_next_look(), timeout_s=600)
        assert condition(), self.log

    def outcome(self):
        """Its state, exit code and count of requeues, once it has ended."""
        wait_until(self._ended_by_next_look, timeout_s=600)
        return self["JobState"], self["ExitCode"], int(self["Restarts"])

    def _ended_by_next_look(self):
        time.sleep(0.5)  # Each look starts a program.
        return self.has_ended()


@contextmanager
def running_slurm():
    assert (TOOLS / "usr/sbin/slurmd").exists(), "run `make test-slow`, which unpacks Slurm"
    assert os.geteuid() == 0, "only root can start Slurm's nodes"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, grace_s=GRACE_S))
        (folder / "cgroup.conf").write_text(f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={folder}/cgroup\n")
        (folder / "gres.conf").write_text("Name=gpu File=/run/gpus/nvidia[0-3]\n")
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
        environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}
        command = ["unshare", "--mount", "bash", Path(__file__).with_name("slurm_cluster.sh"), TOOLS, folder]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log)
        with process:
            wait_until(lambda: process.poll() is not None or "started\n" in (folder / "log").read_text(), 60)
            assert process.poll() is None, (folder / "log").read_text()
            (unshare,) = psutil.Process(process.pid).children()
            slurm = Slurm(unshare.children()[0], environment)
            try:
                wait_until(lambda: slurm.attempt("sinfo", "-h", "-p", "shared", "-o", "%D %t").stdout == "2 idle\n", 60)
                yield slurm
            finally:
                print((folder / "log").read_text()[-2000:])
