"""MacAgentBench's `MacOSEnv`, which starts a macOS container for each task and reaches it over SSH."""

import base64
import contextlib
import json
import logging
import re
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

BOOT_TIMEOUT_S = 300
SETTLES_AFTER_BOOT = 8
VNC_PORT = "5901"
_PUBLISHED = re.compile(r"""(\s(?:-p|--publish)\s+)(?:0\.0\.0\.0:)?([^\s:]+):(\d+)(?=\s)""")


class Driver:
    """One macOS guest VM. The address is one of the benchmark's configuration files."""

    def __init__(self, address: str, settle_s: float, ask: Any) -> None:
        self._config = address
        self._settle_s = settle_s
        self._env: Any = None
        self._scripts = tempfile.TemporaryDirectory(prefix="clawtree-macagentbench-")
        self._log = BufferingHandler(capacity=10**6)
        logging.getLogger("evalkit_macos").addHandler(self._log)

    def reset(self, task: dict[str, Any]) -> str:
        self._env = self._env or self._start()
        self._env._reset_env()
        self._await_ssh()
        with self._raising_on_logged("Error executing step"), tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            print(json.dumps(task), file=file, flush=True)
            self._env.init_task(file.name)
        return self._env.task.instruction

    def screenshot(self) -> str:
        if not (image := self._env.get_screenshot()):
            raise RuntimeError("the guest gave no screenshot")
        return base64.b64encode(image).decode()

    def act(self, code: str) -> None:
        with self._raising_on_logged("execute_python_command failed", "[exec output] Traceback"):
            self._env.execute_python_command(code)
        time.sleep(self._settle_s)

    def score(self, ending: str, answer: str) -> dict[str, Any]:
        """Run the evaluators. Their getters raise where a document was never made, so on a live guest that scores 0."""
        with self._raising_on_logged(
            "Getter function", "No evaluator", "SSH connection failed", "Eval SSH connection failed"
        ):
            result = self._env.evaluate_task()
        errors = self._logged("Error calling getter", "Evaluation failed")
        # Getters take a dead guest for a failed task. They have a connection of their own.
        self._env.run_eval_command("true")
        self.screenshot()
        return {"score": float(bool(result)), "detail": "; ".join(errors)[:1000]}

    def close(self) -> None:
        if self._env:
            self._env.close_connection()
            import_module("launcher.docker.restart_docker").docker_remove_container(self._env.docker_name)
        self._scripts.cleanup()

    def _start(self) -> Any:
        """Start the guest from private copies of its scripts, which would open SSH and VNC to the network."""
        launcher: Any = import_module("launcher.docker.restart_docker")
        folder = Path(self._scripts.name, "docker")
        folder.mkdir(exist_ok=True)
        for script in Path("launcher/docker").resolve().glob("start_container_*.sh"):
            text = script.read_text().replace("${BASH_SOURCE[0]}", str(script))
            (folder / script.name).write_text(_PUBLISHED.sub(_on_loopback, text))
        launcher.script_dir = folder.parent
        return import_module("controllers.env").MacOSEnv(config_file=self._config)

    def _await_ssh(self) -> None:
        deadline = time.monotonic() + BOOT_TIMEOUT_S
        while True:
            try:
                self._env.connect_ssh()
                time.sleep(SETTLES_AFTER_BOOT * self._settle_s)
                return
            except Exception:
                if time.monotonic() > deadline:
                    raise
                time.sleep(5)

    @contextlib.contextmanager
    def _raising_on_logged(self, *failures: str) -> Iterator[None]:
        """Raise if the enclosed code logs one of these failures.

        The benchmark only logs them, and goes on or scores 0.
        """
        self._log.flush()
        yield
        if logged := self._logged(*failures):
            raise RuntimeError(logged[0])

    def _logged(self, *starts: str) -> list[str]:
        return [record.getMessage() for record in self._log.buffer if record.getMessage().startswith(starts)]


def _on_loopback(published: re.Match[str]) -> str:
    """Rewrite a `docker run -p` option to loopback. Docker picks VNC's port, so that several guests fit on one host."""
    option, host_port, guest_port = published.groups()
    return f"{option}127.0.0.1:{'' if guest_port == VNC_PORT else host_port}:{guest_port}"
