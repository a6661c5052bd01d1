"""`mini-swe-agent`: mini-swe-agent, unmodified, from PyPI. It has no notion of a context window."""

from typing import Any

import yaml

from clawtree.actors.harness.launch import HARNESS_FOLDER, MODEL_NAME, SMALL_PROMPT, Launch
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.runtimes import PythonProgram
from clawtree.core.sandboxing import PYTHON, Command, File

VERSION = "2.4.6"
SPEAKS_MCP = False
NEEDS = Resources(memory_mb=384, cpus=0.125)
_PROGRAM = PythonProgram("mini-swe-agent", VERSION, pins=("litellm==1.114.2",))
# Not through PYTHONPATH, which the agent's own commands would inherit.
_START = f"import site; site.addsitedir({HARNESS_FOLDER!r}); from minisweagent.run.mini import app; app()"
_SMALL = {
    "system_template": SMALL_PROMPT,
    "instance_template": "{{task}}\nWhen it is done, run: echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
}


def package() -> PythonProgram:
    return _PROGRAM


def install() -> None:
    _PROGRAM.install()


def command(launch: Launch) -> Command:
    config: dict[str, Any] = {
        "run": {"task": launch.prompt},
        "agent": _SMALL if launch.small else {},
        "model": {"model_kwargs": {"max_tokens": launch.max_tokens, "timeout": launch.patience_s}},
    }
    options = ["--yolo", "--exit-immediately", "--cost-limit", "0", "--output", f"{launch.home}/trajectory.json"]
    configs = [
        "--config",
        f"{HARNESS_FOLDER}/minisweagent/config/mini.yaml",
        "--config",
        f"{launch.home}/clawtree.yaml",
    ]
    return Command(
        [PYTHON, "-I", "-S", "-c", _START, "--model", f"openai/{MODEL_NAME}", *options, *configs],
        env={
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "OPENAI_API_BASE": f"{launch.url}/v1",
            "OPENAI_API_KEY": launch.key,
        },
        home={"clawtree.yaml": File(yaml.safe_dump(config).encode())},
        mounts={HARNESS_FOLDER: str(_PROGRAM.folder)},
    )
