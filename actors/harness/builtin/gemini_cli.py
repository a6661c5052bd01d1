"""`gemini-cli`: Google's Gemini CLI, unmodified, from npm."""

from typing import Any

from clawtree.actors.harness.launch import HARNESS_FOLDER, MODEL_NAME, SMALL_PROMPT, Launch, json_file, typed_url
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.npm import Package
from clawtree.actors.harness.runtimes import NODE, NODE_PATH, install_node, node_mount
from clawtree.core.sandboxing import Command, File

VERSION = "0.72.0"
SPEAKS_MCP = True
NEEDS = Resources(memory_mb=832, cpus=0.125)
_PACKAGE = Package(
    "@google/gemini-cli",
    VERSION,
    "xPmxRGr5Aur4/Kru8qdLNYxpXgc68UcHeQiu4Kt96HqH+5SMU32ND66tZCtgTkYeCC2uKrGP6MzIepOk/yl5ww==",
)
_ASSUMED_WINDOW = 1_048_576
"""The context window that Gemini CLI assumes. Its only setting is the share of this at which it compacts."""
_COMPACT_AT = 0.75


def package() -> Package:
    return _PACKAGE


def install() -> None:
    install_node()
    _PACKAGE.install()


def command(launch: Launch) -> Command:
    settings: dict[str, Any] = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {
            "name": MODEL_NAME,
            "requestTimeoutMs": launch.patience_s * 1000,
            "compressionThreshold": _COMPACT_AT * launch.context / _ASSUMED_WINDOW,
        },
        "tools": {"useRipgrep": False},
        "mcpServers": launch.mcp_table(typed_url),
    }
    env = {
        "GOOGLE_GEMINI_BASE_URL": launch.url,
        "GEMINI_API_KEY": launch.key,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",
        "PATH": NODE_PATH,
    }
    if launch.small:
        env["GEMINI_SYSTEM_MD"] = f"{launch.home}/.gemini/system.md"
        settings["tools"]["core"] = ["run_shell_command", *(f"mcp_{name}_*" for name in launch.mcp_servers)]
        settings["context"] = {"includeDirectoryTree": False}
        settings |= {"experimental": {"enableAgents": False}, "skills": {"enabled": False}}
    return Command(
        [NODE, f"{HARNESS_FOLDER}/bundle/gemini.js", "--approval-mode", "yolo", "--output-format", "json"],
        env=env,
        stdin=launch.prompt.encode(),
        home={".gemini/settings.json": json_file(settings), ".gemini/system.md": File(SMALL_PROMPT.encode())},
        mounts={HARNESS_FOLDER: str(_PACKAGE.folder), **node_mount()},
    )
