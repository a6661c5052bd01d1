"""OSWorld's `DesktopEnv`, which starts and reverts the virtual machine, sets a task up and evaluates it."""

import base64
import logging
import tempfile
import time
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

SETTLES_AFTER_RESET, SETTLES_BEFORE_SCORE = 30, 10
"""With pauses of 2 s, these are the waits of OSWorld's own runner."""


class Driver:
    def __init__(self, address: str, settle_s: float, ask: Any) -> None:
        self._provider, _, self._machine = address.partition(":")
        self._settle_s = settle_s
        self._cache = tempfile.TemporaryDirectory(prefix="clawtree-osworld-")
        self._env: Any = None
        self._log = BufferingHandler(capacity=10**6)
        self._log.setLevel(logging.ERROR)
        logging.getLogger("desktopenv.env").addHandler(self._log)

    def tasks(self, files: list[str]) -> list[dict[str, Any]]:
        """OSWorld 2.0's tasks are Python classes."""
        return [
            {
                "instruction": task.get("instruction"),
                "apps": list(task.get("related_apps") or []),
                "phased": bool(hasattr(task, "get_phases") and task.get_phases()),
            }
            for task in map(_task_class, files)
        ]

    def reset(self, task: dict[str, Any] | str) -> str:
        self._env = self._env or import_module("desktop_env.desktop_env").DesktopEnv(
            provider_name=self._provider,
            path_to_vm=self._machine or None,
            action_space="pyautogui",
            cache_dir=self._cache.name,
            headless=True,
            require_a11y_tree=False,
        )
        # A file that an earlier episode's evaluator fetched must not count for this one.
        self._cache.cleanup()
        Path(self._cache.name).mkdir(mode=0o700)
        self._log.flush()
        self._env.reset(task_config=_task_class(task) if isinstance(task, str) else task)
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
        """`DesktopEnv.step` would hide a failure."""
        result = self._env.controller.execute_python_command(code)
        if not result or result.get("returncode"):
            raise RuntimeError(f"the guest did not carry out the action: {(result or {}).get('error', 'no reply')}")
        time.sleep(self._settle_s)

    def ask(self, question: str) -> str | None:
        user = getattr(self._env, "user_simulator", None)
        return user and user.respond(question)

    def score(self, ending: str, answer: str) -> dict[str, Any]:
        if ending:
            self._env.step("FAIL" if ending == "failure" else "DONE", 0)
        time.sleep(SETTLES_BEFORE_SCORE * self._settle_s)
        result = self._env.evaluate()
        self.screenshot()  # Most getters take a dead guest for a failed task.
        return {"score": float(result["score"] if isinstance(result, dict) else result)}

    def close(self) -> None:
        if self._env:
            self._env.close()
        self._cache.cleanup()


def _task_class(file: str) -> Any:
    return import_module("task_loader").load_task_from_file(str(Path(file).resolve()))
