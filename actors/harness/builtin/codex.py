"""`codex`: OpenAI's Codex CLI, unmodified, from npm."""

import json
import platform

from clawtree.actors.harness.cache import for_this_machine
from clawtree.actors.harness.launch import HARNESS_FOLDER, MODEL_NAME, SMALL_PROMPT, Launch
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.npm import Package
from clawtree.bench.tasks.task import RemoteMcpServer
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PATH, Command, File

VERSION = "0.177.3"
SPEAKS_MCP = True
NEEDS = Resources(memory_mb=128, cpus=0.0625)
_BUILDS = {
    "x86_64": Package(
        "@openai/codex",
        f"{VERSION}-linux-x64",
        "l6avzBA53njl5CfebGNa2PN/sYb7QrNMgb598P9SRgpGmemNGVrt3IeW8Ov4ZCsZdMzkoZvl897mBzR+RjzRmg==",
    ),
    "aarch64": Package(
        "@openai/codex",
        f"{VERSION}-linux-arm64",
        "UKpOueFYuSQzb9g004tLHgrGbTTBSQ9NVU5AOLxI+urQkaXayKKrEUj5SJtnmdmm8ADSboSICNIT3EUplwoXPA==",
    ),
}
_TRUSTED = {"required": True, "default_tools_approval_mode": "approve"}
_SMALL = {
    "include_permissions_instructions": False,
    "include_environment_context": False,
    "skills": {"include_instructions": False},
    "features": {"multi_agent": False, "goals": False, "view_image": False},
}


def package() -> Package:
    return for_this_machine("Codex", _BUILDS)


def install() -> None:
    package().install()


def command(launch: Launch) -> Command:
    provider = {
        "name": "clawtree",
        "base_url": f"{launch.url}/v1",
        "env_key": "PROXY_KEY",
        "wire_api": "responses",
        "stream_idle_timeout_ms": launch.patience_s * 1000,
    }
    config: dict[str, object] = {
        "model": MODEL_NAME,
        "model_provider": "clawtree",
        "model_providers": {"clawtree": provider},
        "model_context_window": launch.context,
        "check_for_update_on_startup": False,
        "web_search": "disabled",
        "analytics": {"enabled": False},
        "mcp_servers": {name: server | _TRUSTED for name, server in launch.mcp_table(_remote_server).items()},
    }
    if launch.small:
        config |= {"model_instructions_file": f"{launch.home}/.codex/instructions.md", **_SMALL}
    toml = "".join(f"{key} = {_toml(value)}\n" for key, value in config.items())
    build = f"{HARNESS_FOLDER}/vendor/{platform.machine()}-unknown-linux-musl"
    return Command(
        [f"{build}/bin/codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "--json", "-"],
        env={"PROXY_KEY": launch.key, "PATH": f"{build}/codex-path:{PATH}"},
        stdin=launch.prompt.encode(),
        home={".codex/config.toml": File(toml.encode()), ".codex/instructions.md": File(SMALL_PROMPT.encode())},
        mounts={HARNESS_FOLDER: str(package().folder)},
    )


def _remote_server(server: RemoteMcpServer) -> dict[str, object]:
    if server.transport == "sse":
        raise Fault("harness", f"Codex cannot reach the MCP server {server.url} by SSE; use another harness")
    return {"url": server.url, "http_headers": server.headers}


def _toml(value: object) -> str:
    """Return a value as TOML on one line. JSON's strings, numbers, booleans and lists are TOML's too."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
