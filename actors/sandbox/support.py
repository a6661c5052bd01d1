"""Which kind of sandbox a run gets, whether this machine can run it and, if not, the ways out."""

import logging
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.actors.sandbox.workspaces import Workspaces
from clawtree.bench.tasks.task import Need
from clawtree.core.errors import Fault, InputError, require
from clawtree.core.sandboxing import PYTHON, Command, Environment, File

_INSTALLERS = {
    "apt-get": "apt-get install -y",
    "dnf": "dnf install -y",
    "pacman": "pacman -S --noconfirm",
    "zypper": "zypper install -y",
}
_LASTING_SYSCTL = "echo {} | sudo tee -a /etc/sysctl.d/99-clawtree.conf && sudo sysctl --system"
_WAYS_OUT = (
    "in Docker, start the container with --privileged; "
    f"on Ubuntu 24.04 or later, run `{_LASTING_SYSCTL.format('kernel.apparmor_restrict_unprivileged_userns=0')}`; "
    f"elsewhere, allow user namespaces with `{_LASTING_SYSCTL.format('user.max_user_namespaces=15000')}`, "
    "or use a virtual machine"
)
_EMPTY_IMAGE = {"Dockerfile": File(b"FROM scratch\nCOPY Dockerfile /\n")}
"""An image that takes no download. Its containers run the node's Python, as all of them do."""
_working: set[tuple[str, str | None, str | None]] = set()
"""The kinds that this process has seen work, each with what selected its program or engine."""

log = logging.getLogger(__name__)


def install_command(package: str) -> str:
    installer = next(
        (command for program, command in _INSTALLERS.items() if shutil.which(program)), "apt-get install -y"
    )
    return f"{'' if os.geteuid() == 0 else 'sudo '}{installer} {package}"


async def choose_kind(settings: SandboxSettings, needs: Mapping[Need, str]) -> str:
    """`auto` is bubblewrap, which starts faster, unless the run needs Docker or this machine can run only that."""
    require(
        settings.network or "network" not in needs,
        f"{needs.get('network')} asks for a network; allow that with sandbox.network=true, or leave the task out",
    )
    reasons = [f"the {need} of {needs[need]}" for need in needs if need in ("image", "network")]
    reasons += [f"sandbox.{key}" for key in ("image", "cpus") if getattr(settings, key)]
    if reasons and settings.name == "bubblewrap":
        raise InputError(f"bubblewrap cannot provide {reasons[0]}; use sandbox=docker")
    kind = "docker" if reasons else settings.name
    if kind == "auto":
        kind = await _first_working(["docker", "bubblewrap"] if "optional_image" in needs else ["bubblewrap", "docker"])
    if kind == "bubblewrap" and "optional_image" in needs:
        log.warning(
            "Tasks such as %s run on this machine's programs, not on their Dockerfile's base image, and not as root. "
            "Their scores may differ; sandbox=docker runs them as written",
            needs["optional_image"],
        )
    return kind


async def _first_working(kinds: list[str]) -> str:
    for kind in kinds:
        with suppress(InputError):
            await require_kind(kind)
            return kind
    return "bubblewrap"


async def open_sandboxes(settings: SandboxSettings, hidden: Iterable[Path] = ()) -> Workspaces:
    """Open sandboxes that see none of the `hidden` host paths. There is no unsandboxed fallback."""
    await require_kind(settings.name)
    if settings.name == "docker":
        from clawtree.actors.sandbox.docker.sandboxes import Docker

        return Docker(settings, hidden)
    return Bubblewrap(settings, hidden)


async def require_kind(kind: str) -> None:
    probed = (kind, shutil.which("bwrap"), os.environ.get("DOCKER_HOST"))
    if probed in _working:
        return
    require(
        sys.platform == "linux",
        "no sandbox can run here: it needs Linux. Ways out: WSL 2 on Windows, "
        "and on macOS a Linux virtual machine (such as Lima) or a --privileged Docker container",
    )
    require(os.path.exists(PYTHON), f"no sandbox can run here: it needs {PYTHON}; run `{install_command('python3')}`")
    if kind == "docker":
        await _start_container()
    else:
        await _start_bubblewrap()
    _working.add(probed)


async def _start_container() -> None:
    from clawtree.actors.sandbox.docker.sandboxes import Docker

    sandboxes = Docker(SandboxSettings())
    try:
        box = await sandboxes.create("/workspace", {}, Environment(build=_EMPTY_IMAGE))
        await sandboxes.run(box, Command([PYTHON, "-I", "-S", "-c", ""], timeout_s=60))
    except Fault as fault:
        raise InputError(
            f"Docker answers, but cannot start a sandbox ({fault.detail}). The engine must see this node's {PYTHON} "
            "with its libraries, and its TMPDIR, at the same paths. A snap does not, nor does an engine outside the "
            "container that Clawtree runs in; install Docker from its own packages, and run Clawtree beside it"
        ) from None
    finally:
        await sandboxes.close()


async def _start_bubblewrap() -> None:
    require(
        shutil.which("bwrap"), f"no sandbox can run here: bubblewrap is missing; run `{install_command('bubblewrap')}`"
    )
    sandboxes = Bubblewrap(SandboxSettings())
    try:
        await sandboxes.run(await sandboxes.create("/workspace", {}), Command(["true"], timeout_s=60))
    except Fault as fault:
        raise InputError(f"no sandbox can run here ({fault.detail}). Ways out: {_WAYS_OUT}") from None
    finally:
        await sandboxes.close()
