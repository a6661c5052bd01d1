"""Running `clawtree` as a user would."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

CLAWTREE = str(Path(sys.executable).with_name("clawtree"))
AMPLE_S = 8
"""A time limit that a few scripted turns stay within, also on a busy machine."""


def wait_until(condition, timeout_s=300):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


def free_port():
    """A port that stays free until it is used: above Ray's range, and below those that Linux gives to any socket."""
    for port in random.SystemRandom().sample(range(20_000, 32_768), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def named(processes, title):
    found = []
    for process in alive(processes):
        with suppress(psutil.Error):
            # A child has its parent's title until it starts its own program.
            titles = [" ".join(each.cmdline()) for each in (process, process.parent()) if each]
            found += [process] * (titles[0].startswith(f"ray::{title}") and titles[-1][:5] != "ray::")
    return found


def listening_hosts(processes):
    hosts = set()
    for process in processes:
        with suppress(psutil.Error):
            hosts |= {c.laddr.ip.removeprefix("::ffff:") for c in process.net_connections() if c.status == "LISTEN"}
    return hosts


def metrics(run_dir):
    path = run_dir / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


class Running:
    def __init__(self, process, errors):
        self.process = process
        self._errors = errors

    @property
    def errors(self):
        return self._errors.read_text()

    def wait_until(self, condition):
        wait_until(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.errors

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(120)


def guarded_environment(outside):
    """Return the variables under which a Python process notes each outside connection in a file, and refuses it."""
    paths = filter(None, [str(Path(__file__).with_name("guard")), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths), "OUTSIDE_CONNECTIONS": str(outside)}


@contextmanager
def started(folder, *words, program=CLAWTREE, online=False, env=None, ray=None):
    """Start a command, on the `shared_ray` fixture if that is given as `ray`.

    Unless it is `online`, the command fails the test by reaching for anything outside this machine.
    """
    outside, errors = folder / "outside.txt", folder / "errors.txt"
    guard = guarded_environment(outside)
    if ray:
        words = [*words, ray.setting]
        env = ray.env | (env or {})
    with errors.open("w") as stderr:
        process = subprocess.Popen(
            [program, *map(str, words)],
            cwd=folder,
            env=os.environ | ({} if online else guard) | (env or {}),
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job's parent ignores it.
        )
    running = Running(process, errors)
    with process:
        try:
            yield running
        finally:
            if process.poll() is None:
                for member in [*running.family(), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
    assert not outside.exists(), outside.read_text()


def run_json(folder, *words, **options):
    with started(folder, *words, "--json", **options) as running:
        output = running.process.communicate()[0]
        assert running.process.returncode == 0, running.errors
        return json.loads(output)
