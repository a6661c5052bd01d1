"""The folder on each node where harnesses are installed, once."""

import hashlib
import http.client
import logging
import os
import platform
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import atomic_folder, cache_folder, locked

T = TypeVar("T")
INSTALL_TIMEOUT_S = 3600

log = logging.getLogger(__name__)


def cached(package: str, version: str) -> Path:
    """Return the cache's folder for one version of a package."""
    return cache_folder() / "harnesses" / f"{package.replace('/', '+')}-{version}"


def cached_install(installer: str, package: str, version: str, pins: Sequence[str] = ()) -> Path:
    """Return the folder of a package with its dependencies. Another installer or other pins give another folder."""
    recipe = hashlib.sha256(" ".join(sorted(pins)).encode()).hexdigest()[:8]
    return cached(package, f"{version}+{installer}.{recipe}")


def install_once(folder: Path, fill: Callable[[Path], None]) -> None:
    """Have `fill` make a folder, unless it exists. The node's other processes wait, and then find it whole."""
    if folder.exists():
        return
    try:
        with locked(folder):
            if not folder.exists():
                log.info("Installing %s", folder)
                with atomic_folder(folder, durable=False) as partial:
                    fill(partial)
                    run_installer(["chmod", "-R", "a+rX", partial])  # For the sandbox's user, whatever the umask.
                    os.sync()
    except (OSError, http.client.HTTPException, subprocess.TimeoutExpired) as error:
        raise InputError(
            f"{folder} could not be installed ({error}); "
            "check the network, or set NPM_CONFIG_REGISTRY or CLAWTREE_CACHE"
        ) from None


def run_installer(argv: Sequence[str | Path]) -> None:
    """Run a program, and raise `OSError` with the end of its errors if it fails."""
    result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=INSTALL_TIMEOUT_S, check=False)
    if result.returncode:
        raise OSError(result.stderr.decode(errors="replace").strip()[-400:])


def for_this_machine(what: str, builds: Mapping[str, T]) -> T:
    """Return the build for this processor, from a table by `platform.machine()`."""
    machine = platform.machine()
    require(machine in builds, f"{what} has no Linux build for {machine}; use another harness")
    return builds[machine]
