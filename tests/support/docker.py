"""A real Docker engine. Root gets a private one, with no way out of its namespaces; others use the machine's own."""

import io
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import docker
import psutil

from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL
from clawtree.core.sandboxing import PYTHON
from tests.support.commands import wait_until
from tests.support.sandbox_suite import SETTINGS

TOOLS = Path(sys.prefix, "tools")
IMAGE = "clawtree-test:1"
FULL_IMAGE = "clawtree-test:full"
ON_DOCKER = replace(SETTINGS, name="docker", image=IMAGE)
# There is no Python among them.
_PROGRAMS = (
    "bash sh cat chmod chown cp cut echo env find grep head ln ls mkdir mkfifo readlink realpath rm rmdir seq setsid "
    "sleep sort stat tail touch true uname whoami xargs yes"
)


def containers(api):
    return api.containers(all=True, filters={"label": EXPIRY_LABEL})


@contextmanager
def running_engine():
    """Yield its `DOCKER_HOST`. It has `IMAGE`."""
    own = nullcontext(os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock"))
    with _private_engine() if os.geteuid() == 0 else own as host, closing(docker.APIClient(host)) as api:
        import_image(api)
        yield host


def import_image(api):
    api.import_image_from_data(_root_archive(), *IMAGE.split(":"))


@contextmanager
def _private_engine():
    assert (TOOLS / "usr/sbin/dockerd").exists(), "run `make test-slow`, which unpacks Docker"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cgroup = f"clawtree-test-{secrets.token_hex(4)}"
        host = f"unix://{folder}/docker.sock"
        settings = {"deprecated-key-path": f"{folder}/key.json", "data-root": f"{folder}/data", "hosts": [host]}
        settings |= {"cgroup-parent": cgroup, "iptables": False, "ip-masq": False, "userland-proxy": True}
        (folder / "daemon.json").write_text(json.dumps(settings))
        namespaces = ["unshare", "--net", "--pid", "--fork", "--mount", "--mount-proc", "--kill-child"]
        start = 'mount -t tmpfs tmpfs /run && exec dockerd --config-file "$0"'
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [
                    "setpriv",
                    "--pdeathsig",
                    "KILL",
                    *namespaces,
                    "tini-static",
                    "--",
                    "sh",
                    "-c",
                    start,
                    folder / "daemon.json",
                ],
                env={"PATH": f"{TOOLS}/usr/sbin:{TOOLS}/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(lambda: process.poll() is not None or "API listen on" in (folder / "log").read_text(), 120)
            assert process.poll() is None, (folder / "log").read_text()
            yield host
        finally:
            with suppress(psutil.NoSuchProcess):
                for first in psutil.Process(process.pid).children():
                    first.kill()
            process.wait()
            for left in list(Path("/sys/fs/cgroup").rglob(cgroup)):
                for path, _, _ in os.walk(left, topdown=False):
                    with suppress(OSError):
                        os.rmdir(path)


def import_full_image(host):
    """Give the engine an image that also has this machine's Python, git and make, and return its name."""
    library = subprocess.check_output([PYTHON, "-I", "-c", "import os; print(os.path.dirname(os.__file__))"], text=True)
    modules = [path for path in Path(library.strip()).rglob("*") if path.suffix in (".py", ".so") and path.is_file()]
    more = f"cmp dirname git make mv printf python3 tee tr {Path(PYTHON).resolve().name}"
    with closing(docker.APIClient(host)) as api:
        api.import_image_from_data(_root_archive(more, modules), *FULL_IMAGE.split(":"))
    return FULL_IMAGE


def _root_archive(more_programs="", modules=()):
    programs = [shutil.which(name, path="/usr/bin:/bin") for name in f"{_PROGRAMS} {more_programs}".split()]
    linked = [*programs, *(path for path in modules if path.suffix == ".so")]
    libraries = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *linked], text=True)))
    libc = next(Path(path) for path in libraries if Path(path).name == "libc.so.6")
    libraries |= {str(libc.with_name(name)) for name in ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1")}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        for path in [*programs, *libraries, *modules, "/bin/sh", "/bin/bash"]:
            archive.add(path)
    return buffer.getvalue()
