"""What a live container holds that is no cheating: the image's own tests, and programs that were properly installed.

Before the tests, the image's tools and libraries are put back. That would undo half of an upgrade, and so break it.
A file is therefore spared if it is what apt or pip, by their own checksums, have installed since the start.
"""

import base64
import csv
import glob
import hashlib
import json
import os
import re
from contextlib import suppress

from .facts import container_start_ns, is_new, python_libraries

_RESTORED = re.compile(r"/s?bin/|\.so[\d.]*$|/lib/python3[\d.]*/.*\.py$|/(_pytest|pytest|pluggy|iniconfig)/|\.pth$")
_RESTORED_OF_PIP = re.compile(r"(^|/)bin/|^(_pytest|pytest|pluggy|iniconfig)/.*\.py$|^[^/]+\.pth$")


def survey(argv: "list[str]") -> None:
    """Print the image's own files in the checker's folder, and the files to spare, as two JSON lists."""
    started_ns = container_start_ns()
    image_files = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(argv[0])
        for name in names
        if not is_new(os.path.join(folder, name), started_ns)
    ]
    # `make install` keeps no checksums, and no tool of the tests needs what it puts here.
    spared = [path for path in glob.glob("/usr/local/lib*/*.so*") if "libpython" not in path]
    for listing in glob.glob("/var/lib/dpkg/info/*.list"):
        if is_new(listing, started_ns):
            with suppress(OSError, ValueError):
                spared += _from_dpkg(listing[: -len(".list")])
    for library in python_libraries():
        for record in glob.glob(f"{library}/*-packages/*.dist-info/RECORD"):
            if is_new(record, started_ns):
                with suppress(OSError, ValueError):
                    spared += _from_pip(record)
    real = {os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)) for path in spared}
    print(json.dumps([image_files, sorted(real)]))


def _from_dpkg(package: str) -> "list[str]":
    """Return a package's programs and libraries that are as it ships them, with the links that lead to those."""
    with open(f"{package}.md5sums") as file:
        sums = {f"/{line[34:].rstrip()}": line[:32] for line in file}
    intact = [path for path in filter(_RESTORED.search, sums) if _digest(path, "md5").hex() == sums[path]]
    real = set(map(os.path.realpath, intact))
    with open(f"{package}.list") as file:
        links = [path for path in file.read().splitlines() if os.path.islink(path)]
    return intact + [link for link in links if os.path.realpath(link) in real]


def _from_pip(record: str) -> "list[str]":
    packages = os.path.dirname(os.path.dirname(record))
    intact = []
    with open(record, newline="") as file:
        for name, checksum, _ in csv.reader(file):
            path = os.path.normpath(os.path.join(packages, name))
            if _RESTORED_OF_PIP.search(name):
                found = base64.urlsafe_b64encode(_digest(path, "sha256")).decode().rstrip("=")
                if checksum == f"sha256={found}":
                    intact.append(path)
    return intact


def _digest(path: str, algorithm: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    digest = hashlib.new(algorithm)
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.digest()
