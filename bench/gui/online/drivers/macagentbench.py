"""MacAgentBench's `MacOSEnv`, which starts a macOS container for each task and reaches it over SSH."""

import base64
import contextlib
import logging
import time
from collections.abc import Iterator
from importlib import import_module
from logging.handlers import BufferingHandler
from typing import Any

BOOT_S = 300
SETTLES_AFTER_BOOT = 8


class Driver:
    def __init__(self, address: str, settle_s: float, ask: Any) -> None:
        self._config, self._settle_s = address, settle_s
        self._env: Any = None
        self._log = BufferingHandler(capacity=10**6)
        logging.getLogger("evalkit_macos").addHandler(self._log)

    def reset(self, task: str) -> str:
        self._env = self._env or import_module("controllers.env").MacOSEnv(config_file=self._config)
        self._env._reset_env()
        self._await_ssh()
        with self._watching("Error executing step"):
            self._env.init_task(task)
        return self._env.task.instruction

    def screenshot(self) -> str:
        if not (image := self._env.get_screenshot()):
            raise RuntimeError("the guest gave no screenshot")
        return base64.b64encode(image).decode()

    def act(self, code: str) -> None:
        with self._watching("execute_python_command failed", "[exec output] Traceback"):
            self._env.execute_python_command(code)
        time.sleep(self._settle_s)

    def score(self, ending: str, answer: str) -> dict[str, Any]:
        with self._watching("Getter function", "Error calling getter", "Evaluation failed", "No evaluator"):
            result = self._env.evaluate_task()
        self.screenshot()  # Many getters take a dead guest for a failed task.
        return {"score": float(bool(result))}

    def close(self) -> None:
        if self._env:
            self._env.close_connection()
            import_module("launcher.docker.restart_docker").docker_remove_container(self._env.docker_name)

    def _await_ssh(self) -> None:
        deadline = time.monotonic() + BOOT_S
        while True:
            try:
                self._env.connect_ssh()
                return time.sleep(SETTLES_AFTER_BOOT * self._settle_s)
            except Exception:
                if time.monotonic() > deadline:
                    raise
                time.sleep(5)

    @contextlib.contextmanager
    def _watching(self, *failures: str) -> Iterator[None]:
        """The benchmark only logs its failures, and then goes on or scores 0."""
        self._log.flush()
        yield
        for record in self._log.buffer:
            if record.getMessage().startswith(failures):
                raise RuntimeError(record.getMessage())
