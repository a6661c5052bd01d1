"""Fetching one pinned npm package into the cache. It needs no Node, and runs none of the package's scripts."""

import base64
import hashlib
import os
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from clawtree.actors.harness.cache import cached, install_once
from clawtree.core.errors import require

DEFAULT_REGISTRY = "https://registry.npmjs.org"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha512: str
    """In base64, as in npm's `dist.integrity`."""

    @property
    def folder(self) -> Path:
        """Named as its archive is, without the scope."""
        return cached(self.name.rpartition("/")[2], self.version)

    def install(self) -> None:
        install_once(self.folder, self.unpack_into)

    def unpack_into(self, folder: Path) -> None:
        url = f"{_registry()}/{self.name}/-/{self.folder.name}.tgz"
        with urllib.request.urlopen(url, timeout=300) as response, tempfile.TemporaryFile() as archive:
            shutil.copyfileobj(response, archive)
            archive.seek(0)
            digest = base64.b64encode(hashlib.file_digest(archive, "sha512").digest()).decode()
            require(digest == self.sha512, f"{self.name} {self.version} has the wrong checksum; check the npm registry")
            archive.seek(0)
            with tarfile.open(fileobj=archive) as tar:
                for member in tar:
                    parts = PurePosixPath(member.name).parts[1:]
                    if member.isfile() and ".." not in parts and (source := tar.extractfile(member)):
                        path = folder.joinpath(*parts)
                        path.parent.mkdir(parents=True, exist_ok=True)
                        with path.open("wb") as target:
                            shutil.copyfileobj(source, target)
                        path.chmod(0o755)


def _registry() -> str:
    chosen = os.environ.get("NPM_CONFIG_REGISTRY") or os.environ.get("npm_config_registry")  # noqa: SIM112
    if not chosen and shutil.which("npm"):
        answer = subprocess.run(["npm", "config", "get", "registry"], capture_output=True, text=True, check=False)
        chosen = answer.stdout
    return (chosen or "").strip().rstrip("/") or DEFAULT_REGISTRY
