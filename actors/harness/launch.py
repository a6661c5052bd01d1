"""What a harness module is given, and what it provides."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from clawtree.bench.tasks.task import McpServer
from clawtree.core.sandboxing import Command, File

MODEL_NAME = "policy"
"""What harnesses are told the model is called. It enters their prompts, so it is the same in every run."""
SMALL_PROMPT = "You work in a Linux shell."
HARNESS_FOLDER = "/opt/harness"


@dataclass(frozen=True)
class Launch:
    prompt: str
    workdir: str
    mcp_servers: Mapping[str, McpServer]
    url: str
    """The proxy, as seen from the sandbox, without `/v1`."""
    key: str
    profile: str
    context: int
    max_tokens: int
    reply_timeout_s: float

    @property
    def small(self) -> bool:
        return self.profile != "full"

    @property
    def patience_s(self) -> int:
        """For the harness's own time-outs. The proxy gives up first, and records a fault."""
        return int(self.reply_timeout_s) + 60

    @property
    def mcp_table(self) -> dict[str, dict[str, object]]:
        """The servers in the shape that most harnesses read."""
        return {name: vars(server) for name, server in self.mcp_servers.items()}


class HarnessKind(Protocol):
    @property
    def SPEAKS_MCP(self) -> bool: ...

    def install(self) -> None:
        """Put the harness into this node's cache, unless it is there."""

    def command(self, launch: Launch) -> Command: ...


def json_file(value: object) -> File:
    return File(json.dumps(value).encode())
