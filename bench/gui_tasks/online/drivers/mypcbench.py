"""MyPCBench's `MyPCBenchEnv`, which starts a fresh guest for each task, and its judge of whole trajectories."""

import base64
import json
import os
import shlex
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

SETTLES_AFTER_RESET = 5
JUDGE_TIMEOUT_S = 300
GUEST_KEY_VARIABLE = "CLAWTREE_GUEST_KEY"


class Driver:
    """One guest VM. The address is `docker:[IMAGE]` or `qemu:FILE`.

    The score is the judge's weighted share of the rubric, and the check `perfect` is the benchmark's headline measure.
    The judge sees each action and screen and the final answer, but not the agent's reasoning, which the benchmark's own
    runner includes.
    """

    def __init__(self, address: str, settle_s: float, ask: Any) -> None:
        self._backend, _, self._image = address.partition(":")
        self._settle_s = settle_s
        self._env: Any = None
        self._task: dict[str, Any] = {}
        self._steps: list[tuple[str, bytes]] = []
        sys.path.insert(0, os.path.abspath("agent-harness"))

    def reset(self, task: dict[str, Any]) -> str:
        self._env = self._env or self._start()
        self._env.reset(task_config=task)
        self._task = task
        self._steps = []
        time.sleep(SETTLES_AFTER_RESET * self._settle_s)
        return self._env.instruction

    def screenshot(self) -> str:
        return base64.b64encode(self._screenshot_png()).decode()

    def act(self, code: str, summary: str) -> None:
        """Run an action's code directly, since `MyPCBenchEnv.step` would hide a failure."""
        result = self._env._execute_pyautogui(code)
        if result.get("returncode"):
            raise RuntimeError(f"the guest did not carry out the action: {result.get('error')}")
        time.sleep(self._settle_s)
        self._steps.append((summary, self._screenshot_png()))

    def score(self, ending: str, answer: str) -> dict[str, Any]:
        judging = import_module("utils.rubric_judge")
        with tempfile.TemporaryDirectory(prefix="clawtree-mypcbench-") as name:
            folder = Path(name)
            self._write_trajectory(folder, {"": "", "failure": "FAIL"}.get(ending, "DONE"), answer)
            bundle = judging.build_rubric_bundle(
                save_dir=name,
                task_dict=self._task,
                grading_manifest={"rubrics": self._task["grading"]["rubrics"]},
                task_language="en",
                env_language="en",
                snapshot_name=None,
                persona=self._env.persona,
                world=self._env.world,
                vm_id=self._env.persona,
                actor_id=None,
            )
            judge = shlex.join([sys.executable, os.path.abspath("agent-harness/utils/osworld_full_traj_judge.py")])
            percent = judging.run_rubric_judge_command(
                judge, bundle_path=bundle.path, save_dir=name, timeout=JUDGE_TIMEOUT_S
            )
            if isinstance(percent, list):
                raise RuntimeError(f"the judge failed: {' '.join(percent[1:])[-500:]}")
            verdicts = json.loads((folder / "osworld_full_traj_result.json").read_bytes())["rubric_results"]
        for verdict in verdicts:  # The judge counts a failed request as a criterion that is not met.
            if verdict["reasoning"].startswith(("Error judging rubric", "Empty judge response")):
                raise RuntimeError(verdict["reasoning"])
        checks = {f"rubric/{verdict['rubric_id']}": float(verdict["success"]) for verdict in verdicts}
        return {"score": percent / 100, "checks": checks | {"perfect": float(percent >= 100)}}

    def close(self) -> None:
        if self._env:
            self._env.close()

    def _start(self) -> Any:
        """Start the guest with its own key. The benchmark would copy in `OPENAI_API_KEY`, for the agent to read."""
        image = {}
        if self._image:
            image["qcow2_path" if self._backend == "qemu" else "docker_image"] = self._image
        env = import_module("env").MyPCBenchEnv(backend=self._backend, **image)
        inject = env._inject_llm_key

        def inject_guest_key() -> None:
            key = os.environ.get(GUEST_KEY_VARIABLE, "").strip()
            if key.lower() not in ("", "none"):
                with mock.patch.dict(os.environ, OPENAI_API_KEY=key):
                    inject()

        env._inject_llm_key = inject_guest_key
        return env

    def _screenshot_png(self) -> bytes:
        image = self._env._get_screenshot()
        if not image:
            raise RuntimeError("the guest gave no screenshot")
        return image

    def _write_trajectory(self, folder: Path, last_action: str, answer: str) -> None:
        steps = [*self._steps, (last_action, self._screenshot_png())]
        with (folder / "traj.jsonl").open("w") as rows:
            for number, (action, image) in enumerate(steps, 1):
                (folder / f"step_{number}.png").write_bytes(image)
                last = number == len(steps)
                row = {"step_num": number, "action": action, "response": answer if last else "", "done": last}
                print(json.dumps(row | {"screenshot_file": f"step_{number}.png"}), file=rows)
