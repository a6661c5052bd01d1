"""A real container registry on loopback, and small images for it that are made from this machine's programs.

with running_registry() as registry:
    name = registry.push("team/app:1", [shell_layer(), layer({"app/note": "hello"})], WorkingDir="/app")
"""

import functools
import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import socket
import struct
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from tests.support.commands import wait_until

PROGRAM = Path(sys.prefix, "registry/usr/bin/docker-registry")
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
_PROGRAMS = (
    "bash cat chmod chown cp cut echo env find grep head id ln ls mkdir mv readlink rm sh sleep sort stat tail touch "
    "tr true whoami"
)
_ACCOUNTS = {
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nada:x:1000:1001::/home/ada:/bin/bash\n",
    "etc/group": "root:x:0:\nada:x:1001:\nstaff:x:50:ada\n",
}


def entry(name, kind=tarfile.REGTYPE, **fields):
    """Return one member of a layer, with `fields` such as `mode`, `uid` and `linkname`."""
    member = tarfile.TarInfo(name)
    member.type = kind
    member.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    member.mtime = 1_700_000_000
    for field, value in fields.items():
        setattr(member, field, value)
    return member


def layer(files):
    """Return a layer's tar archive. `files` maps each name, or `entry`, to its content, or to `None` for a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for member, content in files.items():
            if isinstance(member, str):
                member = entry(member, tarfile.DIRTYPE if content is None else tarfile.REGTYPE)
            data = content.encode() if isinstance(content, str) else content or b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@functools.cache
def shell_layer(more_programs=""):
    """Return a root with bash, the usual small tools, and the users `root` and `ada`. It has no Python."""
    programs = [shutil.which(name, path="/usr/bin:/bin") for name in f"{_PROGRAMS} {more_programs}".split()]
    libraries = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True)))
    files = {"root": None, entry("tmp", tarfile.DIRTYPE, mode=0o1777): None, **_ACCOUNTS}
    files[entry("home/ada", tarfile.DIRTYPE, uid=1000, gid=1001)] = None
    files[entry("bin", tarfile.SYMTYPE, linkname="usr/bin")] = None
    for path in programs:
        files[entry(f"usr/bin/{Path(path).name}", mode=0o755)] = Path(path).read_bytes()
    for path in sorted(libraries):
        files[entry(path.lstrip("/"), mode=0o755)] = Path(path).read_bytes()
    return layer(files)


@functools.lru_cache(maxsize=8)
def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def image_config(layers, architecture=ARCHITECTURE, **config):
    rootfs = {"type": "layers", "diff_ids": [digest(each) for each in layers]}
    return json.dumps({"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs}).encode()


@functools.lru_cache(maxsize=4)
def gzipped(data):
    return gzip.compress(data, 1, mtime=0)


@dataclass
class Registry:
    """A running registry, and a client that stores images in it."""

    host: str
    folder: Path
    session: requests.Session

    def push(self, name, layers, **config):
        """Store an image as `REPOSITORY:TAG`, and return its full name. `config` has `Env`, `User` and the like."""
        repository, tag = name.split(":")
        self.put_manifest(repository, tag, self.manifest(repository, layers, **config))
        return f"{self.host}/{name}"

    def manifest(self, repository, layers, compress=gzipped, **config):
        """Store an image's blobs, and return its manifest."""
        blob = functools.partial(self._put_blob, repository)
        return {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": blob(image_config(layers, **config), "application/vnd.oci.image.config.v1+json"),
            "layers": [blob(compress(each), "application/vnd.oci.image.layer.v1.tar+gzip") for each in layers],
        }

    def put_manifest(self, repository, tag, manifest):
        """Store a manifest or an index, and return its descriptor."""
        data = json.dumps(manifest).encode()
        url = f"http://{self.host}/v2/{repository}/manifests/{tag}"
        self.session.put(url, data, headers={"Content-Type": manifest["mediaType"]}).raise_for_status()
        return {"mediaType": manifest["mediaType"], "digest": digest(data), "size": len(data)}

    def downloads(self):
        """Return the digest of each blob that has been asked for."""
        logs = "".join(log.read_text() for log in self.folder.glob("*.log"))
        return re.findall(r'"GET /v2/\S+/blobs/(sha256:\w+)', logs)

    def _put_blob(self, repository, data, media_type):
        url = f"http://{self.host}/v2/{repository}/blobs"
        if not self.session.head(f"{url}/{digest(data)}").ok:
            upload = self.session.post(f"{url}/uploads/").headers["Location"]
            self.session.put(upload, data, params={"digest": digest(data)}).raise_for_status()
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}


@contextmanager
def running_registry(auth=None, tls=None):
    """Yield a `Registry`. `auth` and `tls` are those sections of its configuration."""
    assert PROGRAM.exists(), "run `make test-slow`, which unpacks the registry"
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name, requests.Session() as session:
        folder = Path(name)
        settings = {"version": "0.1", "log": {"level": "info"}, "http": {"addr": host}}
        settings["storage"] = {"filesystem": {"rootdirectory": name}}
        if tls:
            settings["http"]["tls"] = tls
        if auth:
            settings["auth"] = auth
        (folder / "config.yml").write_text(json.dumps(settings))
        with _serving(folder, "own.log"):
            yield Registry(host, folder, session)


@contextmanager
def shown_to_engine(registry, docker_host):
    """Serve a registry at the same address within the network namespace of the tests' private Docker engine."""
    if os.geteuid() != 0:  # The engine is the machine's own.
        yield
        return
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(docker_host.removeprefix("unix://"))
        pid, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]
    subprocess.run([*enter, "ip", "link", "set", "lo", "up"], check=True)
    with _serving(registry.folder, "engine.log", enter):
        yield


@contextmanager
def _serving(folder, log_name, prefix=()):
    log = folder / log_name
    command = [*prefix, "setpriv", "--pdeathsig", "KILL", PROGRAM, "serve", folder / "config.yml"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            wait_until(lambda: process.poll() is not None or "listening on" in log.read_text(), 60)
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.kill()
