"""Whether this machine can run a sandbox and, if not, the ways out."""

import os
import shutil
import sys

from clawtree.actors.sandbox.bubblewrap import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault, InputError, require
from clawtree.core.sandboxing import PYTHON, Command

_INSTALLERS = {
    "apt-get": "apt-get install -y",
    "dnf": "dnf install -y",
    "pacman": "pacman -S --noconfirm",
    "zypper": "zypper install -y",
}
_WAYS_OUT = (
    "in Docker, start the container with --privileged; "
    "on Ubuntu 24.04 or later, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; "
    "elsewhere, allow user namespaces with `sudo sysctl user.max_user_namespaces=15000`, or use a virtual machine"
)


def install_command(package: str) -> str:
    installer = next(
        (command for program, command in _INSTALLERS.items() if shutil.which(program)), "apt-get install -y"
    )
    return f"{'' if os.geteuid() == 0 else 'sudo '}{installer} {package}"


async def require_sandbox() -> None:
    """Start a real sandbox, and raise `InputError` if that fails. There is no unsandboxed fallback."""
    require(
        sys.platform == "linux",
        "no sandbox can run here: bubblewrap needs Linux. Ways out: WSL 2 on Windows, "
        "and on macOS a Linux virtual machine (such as Lima) or a --privileged Docker container",
    )
    require(
        shutil.which("bwrap"), f"no sandbox can run here: bubblewrap is missing; run `{install_command('bubblewrap')}`"
    )
    require(os.path.exists(PYTHON), f"no sandbox can run here: it needs {PYTHON}; run `{install_command('python3')}`")
    sandboxes = Bubblewrap(SandboxSettings())
    try:
        await sandboxes.run(await sandboxes.create("/workspace", {}), Command(["true"], timeout_s=60))
    except Fault as fault:
        raise InputError(f"no sandbox can run here ({fault.detail}). Ways out: {_WAYS_OUT}") from None
    finally:
        await sandboxes.close()
