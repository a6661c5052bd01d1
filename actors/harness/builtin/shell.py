"""`shell`: Clawtree's own minimal agent. shell_agent.py is the program."""

import functools
from pathlib import Path

from clawtree.actors.harness.launch import HARNESS_FOLDER, MODEL_NAME, Launch
from clawtree.actors.harness.needs import Resources
from clawtree.core.sandboxing import PYTHON, Command, File

SPEAKS_MCP = False
NEEDS = Resources(memory_mb=64, cpus=0.025)


def install() -> None:
    """Do nothing, since the program ships with Clawtree."""


def command(launch: Launch) -> Command:
    return Command(
        [PYTHON, "-I", "-S", f"{HARNESS_FOLDER}/agent.py", MODEL_NAME, launch.profile],
        env={"OPENAI_BASE_URL": f"{launch.url}/v1", "OPENAI_API_KEY": launch.key},
        stdin=launch.prompt.encode(),
        folders={HARNESS_FOLDER: {"agent.py": _program()}},
    )


@functools.cache
def _program() -> File:
    return File(Path(__file__).with_name("shell_agent.py").read_bytes())
