"""`openclaw`: OpenClaw, unmodified, from npm."""

from typing import Any

from clawtree.actors.harness.launch import HARNESS_FOLDER, MODEL_NAME, Launch, json_file
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.runtimes import NODE, NODE_PATH, NodeProgram, node_mount
from clawtree.core.sandboxing import Command

VERSION = "2026.9.6"
SPEAKS_MCP = True
NEEDS = Resources(memory_mb=1344, cpus=0.3)
_PROGRAM = NodeProgram("openclaw", VERSION)
_RUN_LIMIT_S = 14 * 86_400
"""OpenClaw's own limit on a run. That counts the waits for the model, so it is set too high to be reached."""


def package() -> NodeProgram:
    return _PROGRAM


def install() -> None:
    _PROGRAM.install()


def command(launch: Launch) -> Command:
    model = {"id": MODEL_NAME, "name": MODEL_NAME, "reasoning": False, "input": ["text"]}
    provider = {
        "baseUrl": f"{launch.url}/v1",
        "apiKey": launch.key,
        "api": "openai-completions",
        "timeoutSeconds": launch.patience_s,
        "models": [model | {"contextWindow": launch.context, "maxTokens": launch.max_tokens}],
    }
    agent = {"model": {"primary": f"clawtree/{MODEL_NAME}"}, "workspace": launch.workdir, "skipBootstrap": True}
    config: dict[str, Any] = {
        "update": {"checkOnStart": False},
        "agents": {"defaults": agent},
        "models": {"mode": "replace", "providers": {"clawtree": provider}},
        "mcp": {"servers": launch.mcp_table(vars)},
    }
    if launch.small:
        agent |= {"skills": [], "contextInjection": "never"}
        allowed = ["exec", "read", "write", *(f"{name}__*" for name in launch.mcp_servers)]
        config |= {"plugins": {"enabled": False}, "tools": {"toolSearch": False, "allow": allowed}}
    program = [NODE, f"{HARNESS_FOLDER}/node_modules/openclaw/openclaw.mjs", "agent", "exec", "--json"]
    return Command(
        [*program, "--config", f"{launch.home}/openclaw.json", "--timeout", str(_RUN_LIMIT_S), "--message-file", "-"],
        env={"OPENCLAW_NO_AUTO_UPDATE": "1", "DO_NOT_TRACK": "1", "PATH": NODE_PATH},
        stdin=launch.prompt.encode(),
        home={"openclaw.json": json_file(config)},
        mounts={HARNESS_FOLDER: str(_PROGRAM.folder), **node_mount()},
    )
