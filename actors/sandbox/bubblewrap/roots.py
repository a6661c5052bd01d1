"""What a sandbox or service stands on: an image or the node's own programs, and the packages that it requires."""

import asyncio
import functools
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from clawtree.actors.sandbox.bubblewrap import image_files
from clawtree.actors.sandbox.bubblewrap.layout import CERTIFICATES, HIDDEN, NAME_SERVICES, system_paths
from clawtree.actors.sandbox.images.image import Image, Packages
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.sandboxing import HOME, Environment, File

if TYPE_CHECKING:
    from clawtree.actors.sandbox.host_sandboxes import HostSandboxes
    from clawtree.actors.sandbox.images.provider import Images

_FOLDERS = ("home", "mnt", "opt", "root", "run", "srv", "tmp", "var/lib", "var/log", "var/tmp")
_ACCOUNTS = {
    "etc/passwd": f"root:x:0:0::{HOME}:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
}


@dataclass(frozen=True)
class Root:
    """An image and its packages, which the cache keeps until `release`."""

    image: Image
    packages: Packages | None
    on_node: bool
    """Whether the image is only a frame, in which the node's programs are to be mounted."""

    @property
    def mounts(self) -> dict[str, Path]:
        """The read-only mounts of its packages."""
        return {self.packages.INSIDE: self.packages.folder} if self.packages else {}

    def variables(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        return self.packages.added_to(variables) if self.packages else variables

    def release(self) -> None:
        self.image.release()
        if self.packages:
            self.packages.release()


class Roots:
    """The roots of one actor's sandboxes. The image cache is opened only if one of them needs it."""

    def __init__(
        self, folder: Path, settings: SandboxSettings, open_sandboxes: Callable[[SandboxSettings], "HostSandboxes"]
    ) -> None:
        """`folder` is where to write the layer that frames the node's programs."""
        self._folder = folder
        self._frame: Path | None = None
        self._settings = settings
        self._open_sandboxes = open_sandboxes
        self._framing = asyncio.Lock()

    async def acquire(self, environment: Environment, live: bool) -> Root:
        """Return an environment's root, once it is on this node. Only a `live` one has the layer of a frame."""
        on_node = not self._has_image(environment)
        if on_node:
            image = Image("node", {}, [await self._written_frame()] if live else [])
        else:
            image = await self._images.acquire(environment)
        try:
            packages = await self._images.packages(environment) if environment.requirements else None
        except BaseException:
            image.release()
            raise
        return Root(image, packages, on_node)

    def prefetch(self, environment: Environment) -> None:
        if any(self._has_image(one) or one.requirements for one in (environment, *environment.services.values())):
            self._images.prefetch(environment)

    async def close(self) -> None:
        if "_images" in vars(self):
            await self._images.close()

    @functools.cached_property
    def _images(self) -> "Images":
        from clawtree.actors.sandbox.images.layer_store import LayerStore
        from clawtree.actors.sandbox.images.provider import Images

        return Images(LayerStore(self._settings), self._settings, open_sandboxes=self._open_sandboxes)

    def _has_image(self, environment: Environment) -> bool:
        return bool(environment.image or environment.build or self._settings.image)

    async def _written_frame(self) -> Path:
        async with self._framing:
            if self._frame is None:
                frame = self._folder / f"frame-{secrets.token_hex(4)}"  # A cancelled attempt leaves its own.
                await asyncio.to_thread(_write_frame, frame)
                self._frame = frame
        return self._frame


def node_mounts(empty_folder: Path) -> dict[str, Path]:
    """Return the read-only mounts that put the node's programs into a frame."""
    mounts = {path: Path(path) for path, link in system_paths().items() if link is None}
    mounts |= {path: Path(path) for path in CERTIFICATES if os.path.exists(path)}
    return mounts | {path: empty_folder for path in HIDDEN if os.path.isdir(path)}


def _write_frame(folder: Path) -> None:
    files: dict[str, File | None] = dict.fromkeys(_FOLDERS)
    files |= {name: File(text.encode()) for name, text in _ACCOUNTS.items()}
    files["etc/nsswitch.conf"] = NAME_SERVICES
    files |= {path[1:]: File(link.encode(), link=True) for path, link in system_paths().items() if link}
    image_files.write(folder, files)
    for name in ("tmp", "var/tmp"):
        (folder / name).chmod(0o1777)
