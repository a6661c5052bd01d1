"""`opencode`: opencode, unmodified, from npm."""

from typing import Any

from clawtree.actors.harness.cache import for_this_machine
from clawtree.actors.harness.launch import HARNESS_FOLDER, MODEL_NAME, SMALL_PROMPT, Launch, json_file
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.npm import Package
from clawtree.bench.tasks.task import McpServer, RemoteMcpServer
from clawtree.core.sandboxing import Command

VERSION = "1.19.5"
SPEAKS_MCP = True
NEEDS = Resources(memory_mb=768, cpus=0.2)
_BUILDS = {
    "x86_64": Package(
        "opencode-linux-x64-baseline",
        VERSION,
        "9kA+st3XXtCXMPx5f3Ld1u19uoHTO2u2Btt8a2cqhJ4GIqVbD1mXLevj3LHFEmtuQoFGk+UstGnl38sCqXj5sQ==",
    ),
    "aarch64": Package(
        "opencode-linux-arm64",
        VERSION,
        "u2HFRI6v1nNMVKiV34An8XrGBxJeZ+RCg2tYu3SqlGODKqKsr5RoEbaX1tnsfGb+rETh9AJVX9kS8dSZXPufsA==",
    ),
}
_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")


def package() -> Package:
    return for_this_machine("opencode", _BUILDS)


def install() -> None:
    package().install()


def command(launch: Launch) -> Command:
    patience = dict.fromkeys(("headerTimeout", "chunkTimeout"), launch.patience_s * 1000)
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{launch.url}/v1", "apiKey": launch.key, "timeout": False, **patience},
        "models": {MODEL_NAME: {"limit": {"context": launch.context, "output": launch.max_tokens}}},
    }
    config: dict[str, Any] = {
        "model": f"clawtree/{MODEL_NAME}",
        "provider": {"clawtree": provider},
        "autoupdate": False,
        "share": "disabled",
        "agent": {"title": {"disable": True}},
        "mcp": {name: _server(server) for name, server in launch.mcp_servers.items()},
    }
    if launch.small:
        config["agent"]["build"] = {"prompt": SMALL_PROMPT}
        allowed = ["bash", "external_directory", *(f"{name}_*" for name in launch.mcp_servers)]
        config["permission"] = {"*": "deny"} | dict.fromkeys(allowed, "allow")
    return Command(
        [f"{HARNESS_FOLDER}/bin/opencode", "run", "--pure", "--auto", "--format", "json"],
        env={"OPENCODE_CONFIG": f"{launch.home}/opencode.json"} | {f"OPENCODE_DISABLE_{name}": "1" for name in _OFF},
        stdin=launch.prompt.encode(),
        home={"opencode.json": json_file(config)},
        mounts={HARNESS_FOLDER: str(package().folder)},
    )


def _server(server: McpServer | RemoteMcpServer) -> dict[str, object]:
    if isinstance(server, RemoteMcpServer):
        return {"type": "remote", "url": server.url, "headers": server.headers, "oauth": False}
    return {"type": "local", "command": [server.command, *server.args], "environment": server.env}
