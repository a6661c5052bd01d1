"""What a harness module is given, and what it provides."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from clawtree.actors.harness.needs import Resources
from clawtree.bench.tasks.task import McpServer, RemoteMcpServer
from clawtree.core.sandboxing import HOME, Command, File

MODEL_NAME = "policy"
"""What harnesses are told the model is called. It enters their prompts, so it is the same in every run."""
SMALL_PROMPT = "You work in a Linux shell."
HARNESS_FOLDER = "/opt/harness"


@dataclass(frozen=True)
class Launch:
    """What a harness is told for one rollout: the task, how to reach the model, and the model's limits."""

    prompt: str
    workdir: str
    mcp_servers: Mapping[str, McpServer | RemoteMcpServer]
    url: str
    """The proxy, as seen from the sandbox, without `/v1`."""
    key: str
    """The API key, which works for this rollout alone."""
    profile: str
    context: int
    max_tokens: int
    reply_timeout_s: float
    home: str = HOME
    """The home folder of the agent's user, into which `Command.home` is written."""

    @property
    def small(self) -> bool:
        """Whether to run the harness with a short prompt and few tools."""
        return self.profile != "full"

    @property
    def patience_s(self) -> int:
        """The value for the harness's own time-outs. It is long enough that the proxy gives up first, with a fault."""
        return int(self.reply_timeout_s) + 60

    def mcp_table(self, remote: Callable[[RemoteMcpServer], dict[str, object]]) -> dict[str, dict[str, object]]:
        """Return the servers by name. Most harnesses agree on how to write a program, and `remote` writes a URL."""
        servers = self.mcp_servers.items()
        return {name: vars(server) if isinstance(server, McpServer) else remote(server) for name, server in servers}


def typed_url(server: RemoteMcpServer) -> dict[str, object]:
    """Return a server at a URL as an `mcp.json` has it."""
    return {"type": "sse" if server.transport == "sse" else "http", "url": server.url, "headers": server.headers}


class HarnessKind(Protocol):
    """One harness. A shipped one is a module in builtin/ with these names, and one line in catalogue.py."""

    @property
    def SPEAKS_MCP(self) -> bool:
        """Whether it can use a task's MCP servers."""

    @property
    def NEEDS(self) -> Resources:
        """What one rollout through it takes of its node."""

    def install(self) -> None:
        """Put the harness into this node's cache, unless it is there."""

    def command(self, launch: Launch) -> Command:
        """Return the command that runs the harness on one task."""


def json_file(value: object) -> File:
    return File(json.dumps(value).encode())
