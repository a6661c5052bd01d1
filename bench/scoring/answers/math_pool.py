"""The processes of `math_grader.py` that one rollout worker keeps."""

import asyncio
import functools
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from clawtree.core.errors import Fault

CPU_S = 5.0
"""The CPU time that one comparison may take."""
_CORES_PER_PROCESS = 8
_CAUSED_BY_REPLY = (-signal.SIGPROF, -signal.SIGSEGV, -signal.SIGABRT, 1)
"""The exit codes of a grader that ran out of time, stack or memory."""


class MathGraders:
    """A few grader processes, each started on first use by the thread that talks to it."""

    def __init__(self, cpu_s: float = CPU_S) -> None:
        self._cpu_s = cpu_s
        self._threads = ThreadPoolExecutor(1 + (os.cpu_count() or 1) // _CORES_PER_PROCESS, "math")
        self._own = threading.local()

    async def is_equivalent(self, answer: str, reply: str, question: str = "") -> bool | None:
        """Return whether a reply's final answer has the answer's value, or `None` if it is too hard to work out."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._ask, answer, reply, question)

    def _ask(self, answer: str, reply: str, question: str) -> bool | None:
        process = getattr(self._own, "process", None) or self._start()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps([answer, reply, question]).encode() + b"\n")
            process.stdin.flush()
        if result := process.stdout.readline():
            self._own.process = process
            return bool(int(result))
        self._own.process = None
        process.communicate()
        if process.returncode in _CAUSED_BY_REPLY:
            return None
        raise Fault("verifier", f"the process of verifier=math ended with {process.returncode}")

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.math_grader", str(self._cpu_s)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        assert process.stdout
        if not process.stdout.readline():
            process.communicate()
            command = f"{sys.executable} -m {__package__}.math_grader 1"
            raise Fault("verifier", f"the process of verifier=math does not start; `{command}` shows why")
        return process


@functools.cache
def math_graders() -> MathGraders:
    """Return this process's graders."""
    return MathGraders()
