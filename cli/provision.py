"""For `make install`: add the system packages that sandboxes need, where that takes no password."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys

from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.actors.sandbox.support import choose_kind, install_command, require_kind
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import PYTHON


def main() -> None:
    present = {"bubblewrap": shutil.which("bwrap"), "python3": os.path.exists(PYTHON)}
    missing = " ".join(package for package, found in present.items() if not found)
    if missing and sys.platform == "linux":
        sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        install = shlex.split(install_command(missing).removeprefix("sudo "))
        refresh = [["apt-get", "update", "-qq"]] if install[0] == "apt-get" else []
        for command in [*refresh, install]:
            if shutil.which([*sudo, *command][0]):
                subprocess.run([*sudo, *command], check=False)
    try:
        asyncio.run(require_kind(asyncio.run(choose_kind(SandboxSettings(), {}))))
    except InputError as error:
        sys.exit(f"clawtree: {error}")


if __name__ == "__main__":
    main()
