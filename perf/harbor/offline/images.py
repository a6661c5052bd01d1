"""Stand-ins for the base images that real tasks name. All are Debian 12 from debootstrap, even the one named Ubuntu.

`run.sh` runs this file, which pushes them to its registry.
"""

import gzip
import hashlib
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx

MIRROR = "http://packages.test"
_REGISTRY = "http://127.0.0.1:5000"
_PATH = "PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
_MEDIA = "application/vnd.docker"


@dataclass(frozen=True)
class StandIn:
    """An image's contents."""

    python: str | None = None
    """The version in /usr/local, beside Debian's own 3.11."""
    workdir: str = ""


STAND_INS = {
    "ubuntu:24.04": StandIn(),
    "python:3.10-slim": StandIn("3.10"),
    "python:3.10-slim-bookworm": StandIn("3.10"),
    "python:3.11-slim": StandIn("3.11"),
    "python:3.12-slim": StandIn("3.12"),
    "python:3.13-slim-bookworm": StandIn("3.13"),
    "ghcr.io/laude-institute/t-bench/ubuntu-24-04:20250624": StandIn(workdir="/app"),
    "ghcr.io/laude-institute/t-bench/ubuntu-24-04:latest": StandIn(workdir="/app"),
    "ghcr.io/laude-institute/t-bench/python-3-13:20250620": StandIn("3.13", "/app"),
    "ghcr.io/laude-institute/t-bench/python-3-13:latest": StandIn("3.13", "/app"),
}
_UV_IMAGE = "ghcr.io/astral-sh/uv:latest"


@dataclass(frozen=True)
class Layer:
    """A gzipped tar file."""

    packed: bytes
    diff_id: str


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _layer(folder: Path) -> Layer:
    archive = subprocess.check_output(
        ["tar", "--numeric-owner", "-cC", folder, *sorted(p.name for p in folder.iterdir())]
    )
    return Layer(gzip.compress(archive, 1, mtime=0), _digest(archive))


def _layer_of(files: dict[str, str], folders: tuple[str, ...] = ()) -> Layer:
    with tempfile.TemporaryDirectory() as name:
        for path in folders:
            Path(name, path).mkdir()
        for path, text in files.items():
            Path(name, path).parent.mkdir(parents=True, exist_ok=True)
            Path(name, path).write_text(text)
        return _layer(Path(name))


def _settings(certificate: str) -> dict[str, str]:
    """Return the files that point apt, pip and uv at the mirror, and those that official images also have."""
    return {
        "etc/apt/sources.list": f"deb [trusted=yes] {MIRROR}/debian ./\n",
        "etc/pip.conf": f"[global]\nindex-url = {MIRROR}/simple\ntrusted-host = packages.test\n",
        "etc/uv/uv.toml": f'index-url = "{MIRROR}/simple"\n',
        "etc/ssl/certs/ca-certificates.crt": certificate,
        "usr/local/share/ca-certificates/stand-in.crt": certificate,
        "etc/dpkg/dpkg.cfg.d/docker": "force-unsafe-io\n",
        # Otherwise the libraries that come with conda-forge's Python would replace Debian's.
        "etc/ld.so.conf.d/libc.conf": "",
    }


def _push(registry: httpx.Client, name: str, layers: list[Layer], config: dict[str, object]) -> None:
    repository, tag = name.removeprefix("ghcr.io/").split(":")
    if "/" not in repository:
        repository = f"library/{repository}"

    def blob(data: bytes, kind: str) -> dict[str, object]:
        digest = _digest(data)
        upload = registry.post(f"/v2/{repository}/blobs/uploads/").raise_for_status().headers["location"]
        registry.put(f"{upload}&digest={digest}", content=data).raise_for_status()
        return {"mediaType": f"{_MEDIA}.{kind}", "size": len(data), "digest": digest}

    image = {
        "architecture": "amd64",
        "os": "linux",
        "created": "2025-06-24T00:00:00Z",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]},
        "history": [{"created": "2025-06-24T00:00:00Z", "created_by": "stand-in"} for _ in layers],
    }
    media_type = f"{_MEDIA}.distribution.manifest.v2+json"
    manifest = {
        "schemaVersion": 2,
        "mediaType": media_type,
        "config": blob(json.dumps(image).encode(), "container.image.v1+json"),
        "layers": [blob(layer.packed, "image.rootfs.diff.tar.gzip") for layer in layers],
    }
    url = f"/v2/{repository}/manifests/{tag}"
    registry.put(url, content=json.dumps(manifest), headers={"content-type": media_type}).raise_for_status()


def push_stand_ins(folder: Path) -> None:
    debian = [_layer(folder / "layers/debian"), _layer_of(_settings((folder / "ca.crt").read_text()))]
    app = _layer_of({}, ("app",))
    versions = {image.python for image in STAND_INS.values() if image.python}
    pythons = {version: _layer(folder / f"layers/python{version}") for version in versions}
    with httpx.Client(base_url=_REGISTRY, timeout=300) as registry:
        for name, image in STAND_INS.items():
            layers = list(debian)
            if image.python:
                layers.append(pythons[image.python])
            if image.workdir:
                layers.append(app)
            _push(registry, name, layers, {"Env": [_PATH], "Cmd": ["/bin/bash"], "WorkingDir": image.workdir})
        _push(registry, _UV_IMAGE, [_layer(folder / "mirror/uv/latest/bin")], {"Entrypoint": ["/uv"]})


if __name__ == "__main__":
    pushed = Path(sys.argv[1], "registry/pushed")
    if not pushed.exists():
        push_stand_ins(Path(sys.argv[1]))
        pushed.touch()
