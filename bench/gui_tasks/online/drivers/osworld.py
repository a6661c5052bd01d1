"""OSWorld's `DesktopEnv`, which starts and reverts the virtual machine, sets a task up and evaluates it."""

import base64
import contextlib
import logging
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

SETTLES_AFTER_RESET = 30
SETTLES_BEFORE_SCORE = 10
"""The two waits, in multiples of the pause after an action. With pauses of 2 s, they are those of OSWorld's runner."""
HOST_ERRORS = (ImportError, MemoryError, OSError)


class Driver:
    """One guest VM. The address is `PROVIDER:[MACHINE]`.

    Tasks that ask for a proxy run without one. An infeasible task is passed by finishing with `failure`.
    """

    def __init__(self, address: str, settle_s: float, ask: Any) -> None:
        self._provider, _, self._machine = address.partition(":")
        self._settle_s = settle_s
        self._cache = tempfile.TemporaryDirectory(prefix="clawtree-osworld-")
        self._env: Any = None
        self._detail = ""
        self._log = BufferingHandler(capacity=10**6)
        self._log.setLevel(logging.ERROR)
        logging.getLogger("desktopenv.env").addHandler(self._log)

    def reset(self, task: dict[str, Any]) -> str:
        self._env = self._env or self._start()
        # A file that an earlier episode's evaluator fetched must not count for this one.
        self._cache.cleanup()
        Path(self._cache.name).mkdir(mode=0o700)
        self._log.flush()
        self._env.reset(task_config=task)
        metric = self._env.metric
        self._detail = ""
        if isinstance(metric, list):
            self._env.metric = [self._lenient(each) for each in metric]
        else:
            self._env.metric = self._lenient(metric)
        self._env.is_environment_used = True
        if any("(5/5)" in record.getMessage() for record in self._log.buffer):
            raise RuntimeError("the task's set-up failed five times")
        time.sleep(SETTLES_AFTER_RESET * self._settle_s)
        return self._env.instruction

    def screenshot(self) -> str:
        if not (image := self._env.controller.get_screenshot()):
            raise RuntimeError("the guest gave no screenshot")
        return base64.b64encode(image).decode()

    def act(self, code: str) -> None:
        """Run an action's code directly, since `DesktopEnv.step` would hide a failure."""
        result = self._env.controller.execute_python_command(code)
        if not result or result.get("returncode"):
            raise RuntimeError(f"the guest did not carry out the action: {(result or {}).get('error', 'no reply')}")
        time.sleep(self._settle_s)

    def score(self, ending: str, answer: str) -> dict[str, Any]:
        if ending:
            self._env.step("FAIL" if ending == "failure" else "DONE", 0)
        time.sleep(SETTLES_BEFORE_SCORE * self._settle_s)
        result = self._env.evaluate()
        self.screenshot()  # Most getters take a dead guest for a failed task.
        return {"score": float(result), "detail": self._detail}

    def close(self) -> None:
        if self._env:
            self._env.close()
        self._cache.cleanup()

    def _start(self) -> Any:
        """Make the environment. If that is interrupted, close it, or the machine would be left running."""
        kind = import_module("desktop_env.desktop_env").DesktopEnv
        env = kind.__new__(kind)
        try:
            env.__init__(
                provider_name=self._provider,
                path_to_vm=self._machine or None,
                action_space="pyautogui",
                cache_dir=self._cache.name,
                headless=True,
                require_a11y_tree=False,
            )
        except BaseException:
            with contextlib.suppress(Exception):
                env.close()
            raise
        return env

    def _lenient(self, metric: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a metric so that it scores 0 where it raises on a missing file, sheet or slide.

        As a fault, that would spare an unsolved attempt its 0. A missing package, program or network still raises.
        """

        def measure(*arguments: Any, **options: Any) -> Any:
            try:
                return metric(*arguments, **options)
            except Exception as error:
                if isinstance(error, HOST_ERRORS) and type(error).__name__ != "UnidentifiedImageError":
                    raise
                self._detail = f"the metric could not read the result: {error!r}"[:1000]
                return 0.0

        return measure
