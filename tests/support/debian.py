"""A real Debian root with a repository of some servers in it, for `long` tests. Making it takes root and a mirror."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.registry import layer

FOLDER = Path(sys.prefix, "debian")
SERVERS = ["nginx", "openssh-server", "postgresql", "sudo"]
_BOOTSTRAP = """
apt-get download -qq debootstrap
dpkg -x debootstrap_*.deb tools
DEBOOTSTRAP_DIR=$PWD/tools/usr/share/debootstrap tools/usr/sbin/debootstrap --variant=minbase bookworm root > log
rm -rf root/var/cache/apt/archives/*.deb root/var/lib/apt/lists/*_* root/usr/share/{doc,locale}/* root/dev/*
printf '#!/bin/sh\\nexit 101\\n' | install /dev/stdin root/usr/sbin/policy-rc.d
mkdir -p "$0/packages/partial"
apt-get install -qq --download-only --no-install-recommends "$@" \\
  -o Dir::State::status="$PWD/root/var/lib/dpkg/status" -o Dir::Cache::archives="$0/packages" > log
tar --numeric-owner -C root -cf root.tar .
mv root.tar "$0"
"""


def debian_layer():
    if not (FOLDER / "root.tar").exists():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["bash", "-ec", _BOOTSTRAP, FOLDER, *SERVERS], cwd=folder, check=True)
    return (FOLDER / "root.tar").read_bytes()


def repository_layer():
    """Return a layer with the `SERVERS`' packages, as apt's only source. Call `debian_layer` first."""
    files = {"etc/apt/sources.list": "deb [trusted=yes] copy:/srv/packages ./\n"}
    index = ""
    for number, path in enumerate(sorted(FOLDER.glob("packages/*.deb"))):
        content = path.read_bytes()
        files[f"srv/packages/{number}.deb"] = content
        index += subprocess.check_output(["dpkg-deb", "--field", path], text=True)
        index += f"Filename: ./{number}.deb\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n\n"
    return layer({**files, "srv/packages/Packages": index})
