"""Asking Slurm's controller about the job that this process belongs to, and requeueing it."""

import os
import re
import subprocess
from dataclasses import dataclass

from clawtree.core.errors import ClawtreeError

TIMEOUT_S = 120
_RUNNING = ("RUNNING", "SIGNALING")


@dataclass(frozen=True)
class JobState:
    """What Slurm's controller says of the job."""

    running: bool
    """False once Slurm has begun to end the job, or has requeued it."""
    timed_out: bool
    preempted: bool


def job_id() -> str:
    """Return this job's id. An array's last task has the array's own number, which would name all of its tasks."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def job_state() -> JobState:
    shown = _scontrol("show", "job", job_id())
    state, reason = re.findall(r"^ +JobState=(\S+) Reason=(\S+)", shown, re.M)[0]
    preempted = re.search(r"\bPreemptTime=\d", shown)
    return JobState(running=state in _RUNNING, timed_out=reason == "TimeLimit", preempted=bool(preempted))


def kill_wait_s() -> int:
    """Return the seconds between SIGTERM and SIGKILL when Slurm ends a job."""
    (seconds,) = re.findall(r"^KillWait +=\s(\d+)", _scontrol("show", "config"), re.M)
    return int(seconds)


def requeue() -> None:
    _scontrol("requeue", job_id())


def _scontrol(*arguments: str) -> str:
    command = ["scontrol", *arguments]
    environment = os.environ | {"SLURM_TIME_FORMAT": "standard"}
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)
    except subprocess.TimeoutExpired:
        cause = f"no answer within {TIMEOUT_S} s"
    else:
        if done.returncode == 0:
            return done.stdout
        cause = done.stderr.strip()
    raise ClawtreeError(f"`{' '.join(command)}` failed ({cause}); the same sbatch command resumes the run")
