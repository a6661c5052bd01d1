"""What a sandbox sees. It is the same on every machine and for every user, so prompts share prefixes."""

import functools
import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from clawtree.actors.sandbox.network.layout import RESOLV_CONF
from clawtree.core.sandboxing import HOME, PATH, PYTHON, File

UID = 65534
HOSTNAME = "sandbox"
ENV = {"HOME": HOME, "LANG": "C.UTF-8", "PATH": PATH, "SHELL": "/bin/bash", "USER": "agent"}

NAME_SERVICES = File(b"hosts: files dns\n")
NETWORKED_ETC = {"resolv.conf": File(RESOLV_CONF), "nsswitch.conf": NAME_SERVICES}
"""What a fresh root with a network has in /etc, besides `etc_files`."""
CERTIFICATES = [
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/etc/ca-certificates/extracted",
]
"""Where Linux distributions keep the certificates that they trust. No private key lies there."""

_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]
# Container images keep applications here.
HIDDEN = ["/usr/src", "/usr/local/src"]
# A shell as process 1 reaps orphans. When it ends, the kernel ends all others before bubblewrap exits.
_INIT = ["/bin/sh", "-c", '"$@"; exit $?', "init"]
_AS_AGENT = ["--unshare-user", "--uid", str(UID), "--gid", str(UID)]
_VIEW = "/dev/shm/root"
"""Where keeper/view.py leaves an image with its mounts."""


def command_variables(sandbox: Mapping[str, str], command: Mapping[str, str]) -> dict[str, str]:
    """Return a command's environment: the defaults, then the sandbox's variables, then the command's own."""
    variables = {**ENV, **sandbox, "HOME": HOME, **command}
    if "PATH" in command:  # A harness puts its own folders before the default, which the sandbox's replaces.
        variables["PATH"] = command["PATH"].replace(PATH, sandbox.get("PATH", PATH))
    return variables


def etc_files(uid: int, gid: int) -> dict[str, File]:
    return {
        "passwd": File(f"agent:x:{uid}:{gid}::{HOME}:/bin/bash\n".encode()),
        "group": File(f"agent:x:{gid}:\n".encode()),
        "hosts": File(f"127.0.0.1 localhost {HOSTNAME}\n".encode()),
    }


@functools.cache
def drops_root() -> bool:
    """Whether sandboxes are handed to an unprivileged user. Real root would own /dev/null even without capabilities."""
    if os.geteuid() != 0:
        return False
    ranges = (map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines())
    return any(first <= UID < first + count for first, _, count in ranges)


@functools.cache
def system_paths() -> dict[str, str | None]:
    """Return the paths of the node's system programs and libraries. Those that stay links have their targets."""
    paths: dict[str, str | None] = {}
    for path in [*_SYSTEM, *glob.glob("/etc/java-*")]:
        if os.path.islink(path) and not path.startswith("/etc/"):
            paths[path] = os.readlink(path)
        elif os.path.exists(path):
            paths[path] = None
    return paths


@functools.cache
def system_mounts() -> list[str]:
    """Return bubblewrap's arguments that show the node's system programs and libraries, read-only."""
    arguments = []
    for path, link in system_paths().items():
        arguments += ["--symlink", link, path] if link else ["--ro-bind", path, path]
    for path in filter(os.path.isdir, HIDDEN):
        arguments += ["--tmpfs", path, "--remount-ro", path]
    return arguments


def is_visible(path: Path) -> bool:
    """Whether every sandbox can read this host path."""
    real = path.resolve()
    return any(map(real.is_relative_to, _SYSTEM)) and not any(map(real.is_relative_to, HIDDEN))


@functools.cache
def _launcher_source() -> str:
    return Path(__file__).with_name("launcher.py").read_text()


def on_node(writable: Mapping[str, Path], readonly: Mapping[str, Path], own_network: bool) -> list[str]:
    """Return all that follows `bwrap`, up to the launcher's own arguments. Mounts are node paths by sandbox path."""
    arguments = _isolation(own_network)
    if drops_root():
        for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP"):
            arguments += ["--cap-add", capability]
        become_agent = ["/usr/bin/setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
        become_agent += ["--inh-caps=-all", "--bounding-set=-all"]
    else:
        arguments += _AS_AGENT
        become_agent = []
    arguments += ["--dir", "/etc", *system_mounts(), "--proc", "/proc", "--dev", "/dev"]
    for flag, mounts in (("--bind", writable), ("--ro-bind", readonly)):
        for inside, outside in mounts.items():
            arguments += ["--dir", os.path.dirname(inside), flag, str(outside), inside]
    return [*arguments, *_launch([*become_agent, PYTHON])]


def on_image(python: Sequence[str], own_network: bool) -> list[str]:
    """Do the same for the root that keeper/view.py puts together, with the command that runs the node's Python."""
    root = ["--bind", _VIEW, "/", "--proc", "/proc", "--dev", "/dev", "--bind", f"{_VIEW}/dev/shm", "/dev/shm"]
    return [*_isolation(own_network), *_AS_AGENT, *root, *_launch(python)]


def _isolation(own_network: bool) -> list[str]:
    arguments = ["--unshare-ipc", "--unshare-pid", "--unshare-uts", "--unshare-cgroup-try"]
    if own_network:
        arguments.append("--unshare-net")
    return [*arguments, "--die-with-parent", "--new-session", "--as-pid-1", "--hostname", HOSTNAME, "--cap-drop", "ALL"]


def _launch(python: Sequence[str]) -> list[str]:
    # Both are memory that no limit would count.
    sealing = ["--remount-ro", "/", "--remount-ro", "/dev", "--chdir", "/"]
    return [*sealing, *_INIT, *python, "-I", "-S", "-c", _launcher_source()]
