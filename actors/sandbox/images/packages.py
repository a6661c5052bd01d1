"""Installing a light task's requirements.txt. pip runs in a sandbox of the run's kind, on the task's own Python."""

import asyncio
import importlib.resources
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from clawtree.actors.sandbox.images.backoff import REFUSED, FetchFailed
from clawtree.actors.sandbox.images.cache import Cache
from clawtree.actors.sandbox.images.failure_logs import failure_with_log
from clawtree.actors.sandbox.images.image import Packages
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.images.store import step_settings
from clawtree.actors.sandbox.limits.disk_usage import measure
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.sandboxing import Command, Environment, File, Files

if TYPE_CHECKING:
    from clawtree.actors.sandbox.host_sandboxes import HostSandboxes

OpenSandboxes = Callable[[SandboxSettings], "HostSandboxes"]
TIMEOUT_S = 1800
_INPUTS = "/opt/install"
_INSTALL = f"""
command -v python3 > /dev/null || {{ echo "the sandbox has no python3; give it an image with one" >&2; exit 127; }}
python3 -c 'import pip' 2> /dev/null || export PYTHONPATH="$(echo {_INPUTS}/*.whl)"
exec python3 -m pip install --target {Packages.INSIDE} --requirement {_INPUTS}/requirements.txt \\
    --no-input --no-cache-dir --disable-pip-version-check --progress-bar off 2>&1
"""


async def install(
    environment: Environment, settings: SandboxSettings, open_sandboxes: OpenSandboxes, cache: Cache, key: str
) -> Entry:
    """Install an environment's requirements into `packages` in the folder of a claimed entry."""
    online = settings.images.build_network
    command = Command(
        ["sh", "-c", _INSTALL],
        env=settings.images.variables(),
        folders={_INPUTS: {"requirements.txt": File(environment.requirements.encode()), **_pip_wheel()}},
        timeout_s=environment.build_timeout_s or TIMEOUT_S,
    )
    folder = cache.folder_of(key) / "packages"
    sandboxes = open_sandboxes(step_settings(settings))
    try:
        sandbox_id = await sandboxes.create(Packages.INSIDE, {}, replace(environment, requirements="", network=online))
        result = await sandboxes.run(sandbox_id, command)
        if result.code or result.limit:
            ending = f"reached its {result.limit} limit" if result.limit else f"exited with {result.code}"
            what = f"the task's requirements.txt could not be installed: pip {ending}"
            raise failure_with_log(what, result.stdout + result.stderr, cache.folder, key)
        size = await asyncio.to_thread(_move, sandboxes.folder(sandbox_id) / "workspace", folder)
    finally:
        await sandboxes.close()
    return Entry(key, {}, size)


def _move(workspace: Path, folder: Path) -> int:
    workspace.chmod(0o755)
    try:
        shutil.move(workspace, folder)
    except shutil.Error as error:
        raise FetchFailed(f"the task's packages could not be stored: {error!s:.300}", REFUSED) from None
    return int(measure(folder).size)


def _pip_wheel() -> Files:
    """Return the pip that comes with Clawtree's own Python, for a sandbox whose Python has none."""
    folders = [importlib.resources.files("ensurepip") / "_bundled", Path("/usr/share/python-wheels")]
    wheels = [wheel for folder in folders for wheel in sorted(Path(str(folder)).glob("pip-*.whl"))]
    return {wheel.name: File(wheel.read_bytes()) for wheel in wheels[:1]}
