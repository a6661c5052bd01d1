"""Compiling a grammar in a process of its own, before any engine sees it.

Its schemas come from the agent, and llguidance can overflow its stack on one, which ends the process. The trial has
less stack, memory and time than an engine does, so what passes here is safe there.
"""

import asyncio
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import xxhash
from cachetools import LRUCache

from clawtree.proxy.chat import ApiError

MAX_REMEMBERED = 10_000
_WALL_TIMEOUT_S = 120
"""A trial may use one second of CPU time, so only an overloaded node takes this long."""
_TRIAL = """
import resource, sys
from llguidance import LLMatcher

limits = {"CORE": 0, "CPU": 1, "STACK": 1 << 20, "DATA": 1 << 30}
for name, limit in limits.items():
    resource.setrlimit(getattr(resource, "RLIMIT_" + name), (limit, limit))
problem = LLMatcher.validate_grammar(sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(problem.partition("\\n")[0][:500].encode())
"""

log = logging.getLogger(__name__)


class GrammarChecker:
    """Compiles each new grammar in a child process, and remembers the result."""

    def __init__(self) -> None:
        self._trials = ThreadPoolExecutor(2, thread_name_prefix="grammars")
        self._problems: LRUCache[bytes, str] = LRUCache(MAX_REMEMBERED)
        """The compiler's error for each grammar, by its digest. Empty for one that compiles."""
        self._lock = threading.Lock()

    async def check(self, grammar: str) -> None:
        """Raise `ApiError` for a grammar that does not compile."""
        data = grammar.encode()
        digest = xxhash.xxh3_128_digest(data)
        problem = self._known_problem(digest)
        if problem is None:
            problem = await asyncio.wrap_future(self._trials.submit(self._compile, digest, data))
        if problem:
            raise ApiError("invalid", f"the request's JSON schema or a tool's cannot be compiled: {problem}")

    def _known_problem(self, digest: bytes) -> str | None:
        with self._lock:
            return self._problems.get(digest)

    def _compile(self, digest: bytes, grammar: bytes) -> str:
        known = self._known_problem(digest)
        if known is not None:  # An equal request was ahead in the queue.
            return known
        command = [sys.executable, "-P", "-c", _TRIAL]
        trial = subprocess.run(command, input=grammar, capture_output=True, timeout=_WALL_TIMEOUT_S, check=False)
        problem = trial.stdout.decode()
        if trial.returncode < 0:
            problem = "it is too large or too deeply nested"
        else:
            trial.check_returncode()
        log.debug("Compiled a grammar of %d bytes: %s", len(grammar), problem or "ok")
        with self._lock:
            self._problems[digest] = problem
        return problem
