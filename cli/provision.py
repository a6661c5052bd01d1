"""Installs the missing system packages for `make install` and `make gui`, where that takes no password."""

import asyncio
import glob
import os
import shlex
import shutil
import subprocess
import sys
from ctypes.util import find_library

from clawtree.actors.sandbox.requirements import install_command
from clawtree.actors.sandbox.selection import choose_kind, require_kind
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import InputError, require
from clawtree.core.sandboxing import PYTHON

_PROGRAMS = ("Xvfb", "xdotool", "xterm")
_FONTS = ("DejaVuSansMono.ttf", "LiberationSans-Regular.ttf", "wqy-microhei.ttc")
"""Fonts for the terminal, for Arial's widths, and for Chinese."""
_PACKAGES = {
    "apt-get": "chromium libatomic1 xvfb xdotool xterm fonts-dejavu-core fonts-liberation fonts-wqy-microhei",
    "dnf": "chromium libatomic xorg-x11-server-Xvfb xdotool xterm "
    "dejavu-fonts-all liberation-sans-fonts wqy-microhei-fonts",
    "pacman": "chromium gcc-libs xorg-server-xvfb xdotool xterm ttf-dejavu ttf-liberation wqy-microhei",
    "zypper": "chromium libatomic1 xorg-x11-server-Xvfb xdotool xterm dejavu-fonts liberation-fonts wqy-microhei-fonts",
}
"""Each manager's packages, in order: the browser, a library for Playwright's Node, `_PROGRAMS` and `_FONTS`."""


def main(args: list[str]) -> None:
    present = {"bubblewrap": shutil.which("bwrap"), "python3": os.path.exists(PYTHON)}
    if os.geteuid() and shutil.which("apt-get"):  # Other systems always have it. It maps an image's users.
        present["uidmap"] = shutil.which("newuidmap")
    try:
        require(args in ([], ["gui"]), f"`{' '.join(args)}` is not known; give `gui`, or nothing")
        packages = [package for package, found in present.items() if not found]
        if args:
            packages += missing_for_gui()
        _install(packages)
        asyncio.run(require_kind(asyncio.run(choose_kind(SandboxSettings(), {}))))
        missing = " ".join(missing_for_gui()) if args else ""
        require(not missing, f"a browser and a desktop need more packages; run `{install_command(missing)}`")
    except InputError as error:
        sys.exit(f"clawtree: {error}")


def missing_for_gui() -> list[str]:
    """Return the packages that a browser and a desktop still need on this machine."""
    from clawtree.actors.device.browser.chromium import PROGRAMS

    present: list[object] = [any(map(shutil.which, PROGRAMS)), find_library("atomic"), *map(shutil.which, _PROGRAMS)]
    present += [glob.glob(f"/usr/share/fonts/**/{font}", recursive=True) for font in _FONTS]
    packages = _PACKAGES[install_command("").removeprefix("sudo ").split()[0]].split()
    return [package for package, found in zip(packages, present, strict=True) if not found]


def _install(packages: list[str]) -> None:
    if packages and sys.platform == "linux":
        sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        install = shlex.split(install_command(" ".join(packages)).removeprefix("sudo "))
        refresh = [["apt-get", "update", "-qq"]] if install[0] == "apt-get" else []
        for command in [*refresh, install]:
            if shutil.which([*sudo, *command][0]):
                subprocess.run([*sudo, *command], check=False)


if __name__ == "__main__":
    main(sys.argv[1:])
