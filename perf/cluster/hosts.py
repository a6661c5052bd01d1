"""Hosts with their own network, processes and home, on a bridge that leads nowhere. Call this inside a namespace."""

import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

from clawtree.actors.runtime.ray_folder import QUIET_ENV

TOOLS = Path(sys.prefix, "tools")
HOME = "/mnt"
LAPTOP = "10.77.0.254"


def shell(script: str) -> None:
    subprocess.run(["bash", "-ec", script], check=True)


def environment() -> dict[str, str]:
    """Return a host's environment. Hosts share only the installed programs and the cached model."""
    from huggingface_hub.constants import HF_HUB_CACHE

    return {
        "PATH": f"{sys.prefix}/bin:{TOOLS}/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LD_LIBRARY_PATH": ":".join(map(str, TOOLS.glob("usr/lib/*-linux-gnu"))),
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "HF_HUB_OFFLINE": "1",
        **QUIET_ENV,
    }


def make_network(folder: Path) -> Path:
    """Make the bridge, and return the SSH key that logs in to every host."""
    shell(f"ip link set lo up; ip link add hub type bridge; ip addr add {LAPTOP}/24 dev hub; ip link set hub up")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    return folder / "key"


def start_host(folder: Path, name: str, address: str) -> Path:
    """Start a host, and return its home as seen from outside. The host ends with the calling namespace."""
    home = folder / name
    (home / "tmp").mkdir(parents=True)
    variables = environment() | {"TMPDIR": f"{HOME}/tmp", "RAY_TMPDIR": f"{HOME}/tmp", "ADDRESS": address}
    profile = "".join(f"export {key}={shlex.quote(value)}\n" for key, value in variables.items())
    files = {
        ".bashrc": profile,
        ".profile": profile,
        "ray_bootstrap_config.yaml": "provider: {type: local}\n",  # Without it Ray asks cloud metadata addresses.
        "passwd": f"root:*:0:0::{HOME}:/bin/bash\nsshd:*:101:65534::/run/sshd:/usr/sbin/nologin\n",
        "hosts": f"127.0.0.1 localhost\n{address} {name}\n",
        "key": (folder / "key").read_text(),
        "key.pub": (folder / "key.pub").read_text(),
        "sshd_config": f"HostKey {HOME}/key\nAuthorizedKeysFile {HOME}/key.pub\nStrictModes no\nPidFile none\n"
        f"ListenAddress {address}\nPasswordAuthentication no\n",
    }
    for file, text in files.items():
        (home / file).write_text(text)
        (home / file).chmod(0o600)
    inside = f"""
        mount --bind {shlex.quote(str(home))} {HOME}; mount -t tmpfs tmpfs {shlex.quote(str(folder))}
        mount --bind {HOME}/passwd /etc/passwd; mount --bind {HOME}/hosts /etc/hosts
        mount -t tmpfs tmpfs /run; mkdir /run/sshd; hostname {name}
        until ip link show wire > /dev/null 2>&1; do sleep 0.1; done
        ip link set lo up; ip addr add {address}/24 dev wire; ip link set wire up
        exec tini-static -- {shlex.quote(str(TOOLS))}/usr/sbin/sshd -D -e -f {HOME}/sshd_config"""
    with (folder / f"{name}.log").open("w") as log:
        namespaces = ["unshare", "--net", "--pid", "--fork", "--mount", "--mount-proc", "--uts", "--kill-child"]
        host = subprocess.Popen([*namespaces, "bash", "-ec", inside], env=environment(), stderr=log)
    while os.stat(f"/proc/{host.pid}/ns/net").st_ino == os.stat("/proc/self/ns/net").st_ino:
        time.sleep(0.05)
    shell(f"ip link add {name} type veth peer name wire netns {host.pid}; ip link set {name} master hub up")
    for _ in range(300):
        with socket.socket() as client:
            if client.connect_ex((address, 22)) == 0:
                return home
        time.sleep(0.1)
    raise SystemExit(f"{name} did not start: {(folder / f'{name}.log').read_text()}")
