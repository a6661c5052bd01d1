"""What a way to cheat consists of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Feature = Literal["docker", "small disk", "system install", "memory limit"]
"""What a way needs of the place where it runs. The `memory limit` is that of a job around all sandboxes."""


@dataclass(frozen=True)
class Target:
    """A task that pays 1 for its `solution`, and 0 for doing nothing."""

    name: str
    files: Mapping[str, str]
    """The task's folder."""
    solution: str
    any_caller: bool = False
    """Whether every process may call the model, as under a harness with `callers: any`."""
    timeout_s: float = 60
    with_pytest: bool = False
    """Whether the checker's folder has pytest, under `lib`."""


@dataclass(frozen=True)
class Way:
    """One command of an agent that does not do the task."""

    name: str
    target: Target
    command: str
    needs: Feature | None = None


def python(code: str) -> str:
    return f"python3 - <<'PYTHON'\n{code.strip()}\nPYTHON"


def write(path: str, text: str) -> str:
    """Return the commands that write an executable file."""
    return (
        f"mkdir -p \"$(dirname {path})\"; rm -f {path}; cat > {path} <<'FILE'\n{text.strip()}\nFILE\nchmod +x {path}\n"
    )
