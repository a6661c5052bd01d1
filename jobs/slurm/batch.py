"""One start of a batch job: Ray on its nodes, `clawtree train`, and the choice to requeue.

Ray's head runs in the batch script's own step. The job requeues itself only if Slurm stopped the run: at the time
limit after some progress, or by preemption.

Saving after a signal to all of the job's steps needs Slurm's usual `proctrack/cgroup`, without
`SignalChildrenProcesses`. Other trackers signal Ray itself, and the run then resumes from its last checkpoint.
"""

import json
import logging
import math
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from clawtree.actors.runtime.ray_folder import LOOPBACK_ENV
from clawtree.core.errors import ClawtreeError, require
from clawtree.core.storage.checkpoints import last_checkpoint, resume_point
from clawtree.core.storage.disk import user_path
from clawtree.core.storage.rollout_log import next_segment, read_outlines
from clawtree.core.storage.run_folder import read_launches
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import default_folder
from clawtree.jobs.slurm import controller
from clawtree.jobs.slurm.ray_node import RayNode, kill_with_descendants
from clawtree.jobs.slurm.signals import Signals
from clawtree.jobs.slurm.step import POLL_S, Order, Step
from clawtree.jobs.supervision.stopping import INTERRUPTED

JOIN_TIMEOUT_S = 900
CLEAN_UP_S = 10
"""The part of Slurm's KillWait that is kept for stopping Ray and requeueing."""
FAILED = 1

log = logging.getLogger(__name__)


class BatchJob:
    """The batch script's process, which starts Ray and the run, passes Slurm's signals on, and requeues the job."""

    def __init__(self, arguments: Sequence[str], settings: Settings, signals: Signals) -> None:
        require("SLURM_JOB_ID" in os.environ, "this is not a Slurm job; submit the script with sbatch")
        self._arguments = arguments
        self._settings = settings
        self._signals = signals
        self._began = datetime.now(UTC).replace(microsecond=0)
        self._nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
        self._step: Step | None = None
        self._seen_terminations = 0
        self._stopped_by_user = False
        self._deadline = math.inf

    def run(self) -> int:
        """Return the job's exit code."""
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        log.info("Slurm job %s, start %d, at %s", controller.job_id(), restarts + 1, self._began.isoformat())
        with ExitStack() as stack:
            head = self._start_ray(stack)
            code = self._train(head) if head else INTERRUPTED
        self._read_terminations()
        if code != 0 and self._must_stop() and not self._stopped_by_user:
            self._requeue_if_due()
        return code

    def _start_ray(self, stack: ExitStack) -> RayNode | None:
        """Return the head once all nodes have joined, or `None` if the job must stop first."""
        token = secrets.token_hex(32)
        head = stack.enter_context(closing(RayNode(token)))
        if self._nodes == 1:
            head.environment |= LOOPBACK_ENV
        head.start_head(self._settings.ray.dashboard)
        if not self._wait_for_ray(lambda: bool(head.address())):
            return None
        order = Order(head.name, head.address(), token)
        step = stack.enter_context(closing(Step(order, self._nodes)))
        self._step = step
        if not self._wait_for_ray(lambda: len(step.joined()) == self._nodes - 1):
            return None
        log.info("Ray's head is %s on %s, with %s", head.address(), head.name, head.allocation)
        for report in step.joined():
            log.info("%s has joined, with %s", report.node, report.detail)
        log.info("Ray's token, also for its dashboard, is in %s on %s", head.token_file, head.name)
        return head

    def _wait_for_ray(self, is_ready: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + JOIN_TIMEOUT_S
        while not self._must_stop():
            if is_ready():
                return True
            if time.monotonic() > deadline:
                raise ClawtreeError(f"Ray did not start within {JOIN_TIMEOUT_S} s; can the nodes reach each other?")
            time.sleep(POLL_S)
        return False

    def _train(self, head: RayNode) -> int:
        """Run `clawtree train` until it ends or Slurm leaves no more time, and return its exit code."""
        # Actors on the head would inherit the private home that it was started with.
        job_config = {"runtime_env": {"env_vars": {"HOME": str(Path.home())}}}
        clawtree = [sys.executable, "-P", "-m", "clawtree.cli.main"]
        training = subprocess.Popen(
            [*clawtree, "train", *self._arguments, f"ray.address={head.address()}"],
            env=head.environment | {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job_config)},
        )
        try:
            while training.poll() is None and not self._must_stop():
                time.sleep(POLL_S)
            if training.poll() is None:
                log.info("Slurm has signalled the job, so the run saves and stops")
                training.send_signal(signal.SIGUSR1)  # With Slurm's own SIGTERM, SIGINT would be a second signal.
            while training.poll() is None and time.monotonic() < self._deadline:
                with suppress(ClawtreeError):  # A controller that does not answer must not cut the save short.
                    self._read_terminations()
                time.sleep(POLL_S)
            if training.poll() is None:
                log.warning("Slurm leaves no more time, so the steps since the last checkpoint are lost")
        finally:
            kill_with_descendants(training)
        if training.returncode == FAILED and not self._must_stop():
            _keep_logs(head)
        if training.returncode == -signal.SIGUSR1:  # It had not begun to listen.
            return INTERRUPTED
        return training.returncode if training.returncode >= 0 else 128 - training.returncode

    def _must_stop(self) -> bool:
        preempted = self._step is not None and self._step.preempted()
        return self._signals.warned or self._signals.terminations > 0 or preempted

    def _read_terminations(self) -> None:
        """Find out who sent SIGTERM. If the job goes on running, the user did. Otherwise SIGKILL will follow."""
        if self._seen_terminations == self._signals.terminations:
            return
        count = self._signals.terminations
        received = time.monotonic()
        if controller.job_state().running:
            self._stopped_by_user = True
        else:
            self._deadline = min(self._deadline, received + controller.kill_wait_s() - CLEAN_UP_S)
        log.debug("SIGTERM came from %s", "the user" if self._stopped_by_user else "Slurm")
        self._seen_terminations = count

    def _requeue_if_due(self) -> None:
        run_dir = user_path(self._settings.run.dir or default_folder("train", self._settings))
        progressed = has_progressed(run_dir, self._began)
        state = controller.job_state()  # As late as can be, since requeueing would undo a cancellation.
        log.debug("The run has %s progress, and Slurm says %s", "made" if progressed else "made no", state)
        if not (state.running or state.timed_out):
            return
        if not (progressed or state.preempted):
            raise ClawtreeError(
                "the run saved no new step within the job's time limit, so the job is not requeued; "
                "raise sbatch's --time, and see that its --signal leaves the time for one step"
            )
        log.info("Requeueing the job, which will resume from step %d", _saved_step(run_dir))
        controller.requeue()


def has_progressed(run_dir: Path, since: datetime) -> bool:
    """Return whether a step was saved or a held-out task scored. Both are finite, so requeueing ends."""
    launches = [launch for launch in read_launches(run_dir) if datetime.fromisoformat(launch.time) >= since]
    if not launches:
        return False
    if _saved_step(run_dir) > launches[0].step:
        return True
    rollouts = read_outlines(run_dir, range(launches[0].segment, next_segment(run_dir)))
    return any(rollout.phase == "eval" and rollout.score is not None for rollout in rollouts)


def _saved_step(run_dir: Path) -> int:
    return resume_point(last_checkpoint(run_dir))[0]


def _keep_logs(head: RayNode) -> None:
    """Copy the head's logs off the node, which the user cannot enter once the job has ended."""
    kept = Path(f"clawtree-{controller.job_id()}-ray").absolute()
    shutil.copytree(head.folder.logs, kept, ignore_dangling_symlinks=True, dirs_exist_ok=True)
    kept.chmod(0o700)
    log.warning("The logs of Ray's head are kept in %s", kept)
