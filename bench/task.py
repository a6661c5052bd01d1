"""A task, whatever format it came from. It carries its files, so it runs on any node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from clawtree.core.sandboxing import Environment, Files

MCP_FOLDER = "/opt/mcp"


@dataclass(frozen=True)
class Checker:
    """A command that prints the score on its last line. `files` appear at `folder` only once the agent is gone."""

    argv: Sequence[str]
    folder: str
    files: Files


@dataclass(frozen=True)
class McpServer:
    """A program that the harness starts in the sandbox, and speaks MCP to over its standard streams."""

    command: str
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    id: str
    prompt: str
    workdir: str
    files: Files
    checker: Checker
    metadata: dict[str, Any] = field(default_factory=dict)
    solution: Sequence[str] = ()
    """Shell commands, one per turn, that earn the full score."""
    mcp_servers: dict[str, McpServer] = field(default_factory=dict)
    mcp_files: Files = field(default_factory=dict)
    """They appear at `MCP_FOLDER`."""
    environment: Environment = field(default_factory=Environment)


Need = Literal["mcp", "image", "network"]


class TaskSet(Protocol):
    @property
    def needs(self) -> Mapping[Need, str]:
        """What the tasks need of a run, each with one task that does."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Task: ...
