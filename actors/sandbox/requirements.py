"""What a node needs before a sandbox can run on it, and the commands that install what is missing."""

import os
import shutil
import sys

from clawtree.core.errors import require
from clawtree.core.sandboxing import PYTHON

_INSTALLERS = {
    "apt-get": "apt-get install -y",
    "dnf": "dnf install -y",
    "pacman": "pacman -S --noconfirm",
    "zypper": "zypper install -y",
}


def install_command(package: str) -> str:
    """Return the command with which this machine's user installs a system package."""
    present = (command for program, command in _INSTALLERS.items() if shutil.which(program))
    command = f"{next(present, _INSTALLERS['apt-get'])} {package}"
    return command if os.geteuid() == 0 else f"sudo {command}"


def require_linux_node() -> None:
    """Raise `InputError` unless this is Linux with a system Python, which starts every sandbox on a node."""
    require(
        sys.platform == "linux",
        "no sandbox can run here: it needs Linux. Ways out: WSL 2 on Windows, "
        "and on macOS a Linux virtual machine (such as Lima) or a --privileged Docker container",
    )
    require(os.path.exists(PYTHON), f"no sandbox can run here: it needs {PYTHON}; run `{install_command('python3')}`")
