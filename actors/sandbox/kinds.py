"""The table of sandbox kinds, and the traits that each entry states.

To add a kind, write a class that follows `core.sandboxing.Sandboxes`, and describe it:

    KIND = SandboxKind(open=MySandboxes, images=True)

`sandbox=my_file.py:KIND` then runs it, and one line in `SANDBOX_KINDS` ships it under a name. A kind whose workspaces
are folders on the node can start from `HostSandboxes`. tests/support/hosted/kind.py is one whose workspaces are not.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clawtree.core.errors import require
from clawtree.core.registry import Entry, Registry
from clawtree.core.sandboxing import Sandboxes

if TYPE_CHECKING:
    from clawtree.actors.sandbox.settings import SandboxSettings


@dataclass(frozen=True)
class SandboxKind:
    """One way to isolate commands: how to open it, and what it can provide."""

    open: Callable[["SandboxSettings", Iterable[Path]], Sandboxes]
    """Return the sandboxes of one actor, given the settings and the node's paths that no command may see."""
    check: Callable[[], Awaitable[None]] | None = None
    """Raise `InputError`, with the cause and the fix, if this kind cannot work from this machine."""
    check_passed: str = "it works"
    """What `clawtree doctor` prints when the check passes."""
    check_live: Callable[[], Coroutine[Any, Any, list[str]]] | None = None
    """Do the same for images and live containers, if they take more of a machine. Return their drawbacks here."""
    images: bool = False
    """Whether it runs a task's image or Dockerfile, and `sandbox.image`."""
    persistent_root: bool = False
    """Whether it honours `Environment.whole_root`, as Harbor's tasks need: a live container, with side services."""
    services: bool = False
    """Whether it honours `Environment.services` and `Environment.requirements` without a `whole_root`."""
    network: bool = False
    """Whether it can give a task a network."""
    cpu_limit: bool = False
    """Whether it enforces `sandbox.cpus`."""
    identifies_callers: bool = False
    """Whether it keeps the agent's own commands from calling the model, as `Command.any_caller` asks."""
    node_cgroups: bool = False
    """Whether its limits rest on the cgroups that Clawtree itself can make, which `clawtree doctor` then reports."""
    automatic: bool = False
    """Whether `sandbox=auto` may choose it. A kind that costs money or sends tasks elsewhere must be named."""


SANDBOX_KINDS: Registry[SandboxKind] = Registry(
    "sandbox",
    {
        "bubblewrap": "clawtree.actors.sandbox.bubblewrap.kind:KIND",
        "docker": "clawtree.actors.sandbox.docker.kind:KIND",
    },
)
"""The shipped kinds, in the order in which `sandbox=auto` prefers them."""


def load_kind(name: str, entry: Entry[SandboxKind] | None = None) -> SandboxKind:
    """Return the kind with a canonical name. An actor passes the driver's `entry`, which holds a user's file."""
    kind = (entry or SANDBOX_KINDS.entry(name)).load()
    require(
        isinstance(kind, SandboxKind),
        f"sandbox={name} is not a `SandboxKind`; define it as `SandboxKind(open=YourSandboxes)`",
    )
    return kind
