"""A program that does a COPY, an ADD or a WORKDIR. It runs from its source, as root, in a step on the image.

So links and user names mean what they do in the image, and nothing that it writes can land outside. Its argument is
an `Order` as JSON. It needs only the standard library of the node's Python, which may be an old one.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

OWN_MOUNTS = "/dev/.build"
"""Where a step finds the builder's files. A mount point under /dev leaves no trace in the image."""
_MAX_LINKS = 40
_MOUNTED = re.compile("/(dev|proc|sys)(/.*)?|/etc/(hosts|hostname|resolv.conf)")
"""The paths at which every container has its own mounts, in place of the image's files."""
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass
class Order:
    """What to copy, where to, and how."""

    target: str
    """An absolute path. With a slash at its end it is a folder, which is made even if there are no sources."""
    sources: list[str] = field(default_factory=list)
    """Paths under `root`, which may have wildcards."""
    root: str = "/"
    urls: list[str] = field(default_factory=list)
    checksum: str = ""
    certificates: str = ""
    owner: str = ""
    """`USER[:GROUP]`. Without it, copies keep their sources' owners, or belong to root."""
    keeps_owners: bool = False
    mode: str = ""
    parents: bool = False
    """Whether each source keeps its path below the target."""
    excluded: list[str] = field(default_factory=list)
    unpacks: bool = False
    unpacks_urls: bool = False


def has_wildcard(source: str) -> bool:
    return bool(re.search(r"[*?[]", source))


def cleaned(source: str) -> str:
    """Return a source's path from the root, which `..` cannot leave."""
    return os.path.normpath("/" + source.lstrip("/"))[1:]


def pattern(glob: str) -> re.Pattern[str]:
    """Return the expression for one of Go's path patterns, in which `**` also crosses folders."""
    parts = []
    for token in re.findall(r"\*\*/?|\[\^?[^\]]+\]|\\?.", glob):
        is_class = len(token) > 2 and token.startswith("[")
        parts.append(_WILDCARDS.get(token) or (token.replace("[[", r"[\[") if is_class else re.escape(token[-1])))
    return re.compile("".join(parts), re.DOTALL)


def changed_mode(mode: int, change: str) -> int:
    """Return a file's permissions after `chmod`, with a change such as `755` or `u+x,go-w`."""
    if re.fullmatch("[0-7]{1,5}", change):
        return int(change, 8) & 0o7777
    bits = {"r": 0o444, "w": 0o222, "x": 0o111, "s": 0o6000, "t": 0o1000}
    bits["X"] = 0o111 if stat.S_ISDIR(mode) or mode & 0o111 else 0
    users = {"u": 0o4700, "g": 0o2070, "o": 0o1007, "a": 0o7777}
    for clause in change.split(","):
        match = re.fullmatch("([ugoa]*)((?:[-+=][rwxXst]*)+)", clause)
        if not match:
            sys.exit(f"--chmod={change} is no mode; write it as 755 or u+x")
        whose = _union(users, match[1] or "a")
        for operator, letters in re.findall("([-+=])([rwxXst]*)", match[2]):
            named = _union(bits, letters) & whose
            mode = {"+": mode | named, "-": mode & ~named, "=": mode & ~whose | named}[operator]
    return mode & 0o7777


def _union(masks: dict[str, int], letters: str) -> int:
    result = 0
    for letter in letters:
        result |= masks[letter]
    return result


def _is_mounted(path: str) -> bool:
    return bool(_MOUNTED.fullmatch(path)) and not path.startswith(OWN_MOUNTS)


def _resolved(root: str, path: str) -> str:
    """Return where a path leads if links are followed as though `root` were the file system's."""
    done: list[str] = []
    left = path.split("/")
    links = 0
    while left:
        name = left.pop(0)
        here = os.path.join(root, *done, name)
        if name == "..":
            done = done[:-1]
        elif name not in ("", ".") and not os.path.islink(here):
            done.append(name)
        elif name not in ("", "."):
            links += 1
            if links > _MAX_LINKS:
                sys.exit(f"{path} leads through too many links")
            left = os.readlink(here).split("/") + left
            done = [] if left[0] == "" else done
    return os.path.join(root, *done)


def _matches(root: str, parts: list[str], folder: str = "") -> Iterator[str]:
    """Yield the paths under `root` that match a source, which is split at its slashes."""
    if not parts:
        yield folder
        return
    first, *rest = parts
    real = _resolved(root, folder)
    names = sorted(os.listdir(real)) if os.path.isdir(real) and not _is_mounted(real) else []
    if first == "**":
        yield from _matches(root, rest, folder)
    for name in names:
        if first == "**" and not os.path.islink(os.path.join(real, name)):
            yield from _matches(root, parts, os.path.join(folder, name))
        elif first != "**" and pattern(first).fullmatch(name):
            yield from _matches(root, rest, os.path.join(folder, name))


def _ids(owner: str) -> tuple[int, int]:
    user, _, group = owner.partition(":")
    if user.isdecimal():
        ids = [int(user), int(user)]
    else:
        ids = [int(number) for number in _account("/etc/passwd", user or "root")[2:4]]
    if group:
        ids[1] = int(group if group.isdecimal() else _account("/etc/group", group)[2])
    return ids[0], ids[1]


def _account(table: str, name: str) -> list[str]:
    if os.path.exists(table):
        with open(table, errors="replace") as lines:
            for line in lines:
                if line.startswith(f"{name}:"):
                    return line.split(":")
    if name == "root":
        return ["root", "x", "0", "0"]
    sys.exit(f"the image has no {name} in {table}")


class _Copier:
    """One order being carried out."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._owner = _ids(order.owner) if order.owner else None
        self._excluded = [(glob.startswith("!"), pattern(cleaned(glob.lstrip("!")))) for glob in order.excluded]
        self._copies: dict[tuple[int, int], str] = {}
        """The first copy of each file that has several names."""

    def run(self) -> None:
        order = self._order
        if order.target.endswith("/") and not order.sources:
            self._make_folders(order.target)
        for source in order.sources:
            found = list(_matches(order.root, [part for part in cleaned(source).split("/") if part]))
            if not found and not has_wildcard(source):
                sys.exit(f"{source} does not exist, or .dockerignore leaves it out")
            kept_from = cleaned(source.partition("/./")[0]) if "/./" in source else ""
            for path in found:
                self._copy_source(path, os.path.relpath(f"/{path}", f"/{kept_from}"))
        for url in order.urls:
            self._download(url)

    def _copy_source(self, path: str, kept_path: str) -> None:
        order = self._order
        source = _resolved(order.root, path)
        if not os.path.exists(source):  # A link that leads nowhere.
            source = os.path.join(_resolved(order.root, os.path.dirname(path)), os.path.basename(path))
        is_folder = stat.S_ISDIR(os.lstat(source).st_mode)
        if not is_folder and self._is_excluded(os.path.basename(path)):
            return
        if order.unpacks and os.path.isfile(source) and self._unpack(source):
            return
        target = order.target
        if order.parents:
            target = os.path.join(target, kept_path)
        elif not is_folder:
            target = self._file_target(os.path.basename(path))
        target = os.path.realpath(target)
        self._make_folders(os.path.dirname(target))
        self._copy(source, target, "")

    def _file_target(self, name: str) -> str:
        target = self._order.target
        return os.path.join(target, name) if target.endswith("/") or os.path.isdir(target) else target

    def _copy(self, source: str, target: str, relative: str) -> None:
        if _is_mounted(target):
            return
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode):
            return self._copy_folder(source, target, relative, status)
        if os.path.isdir(target) and not os.path.islink(target):
            sys.exit(f"a file cannot replace the folder {target}")
        if os.path.lexists(target):
            os.unlink(target)
        first_copy = target
        if status.st_nlink > 1:
            first_copy = self._copies.setdefault((status.st_dev, status.st_ino), target)
        if first_copy != target:
            return os.link(first_copy, target, follow_symlinks=False)
        if stat.S_ISFIFO(status.st_mode):
            os.mkfifo(target)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            shutil.copyfile(source, target, follow_symlinks=False)
        else:
            return
        self._set_attributes(target, status)

    def _copy_folder(self, source: str, target: str, relative: str, status: os.stat_result) -> None:
        is_new = not os.path.isdir(target)
        if is_new:
            os.mkdir(target)
        for name in sorted(os.listdir(source)):
            path = os.path.join(source, name)
            if not _is_mounted(path) and not self._is_excluded(os.path.join(relative, name)):
                self._copy(path, os.path.join(target, name), os.path.join(relative, name))
        if is_new or (relative and not os.path.islink(target)):
            self._set_attributes(target, status)

    def _is_excluded(self, path: str) -> bool:
        """Return what the last pattern that matches says."""
        return next((not negated for negated, glob in reversed(self._excluded) if glob.fullmatch(path)), False)

    def _set_attributes(self, path: str, status: os.stat_result) -> None:
        order = self._order
        owner = self._owner or ((status.st_uid, status.st_gid) if order.keeps_owners else (0, 0))
        os.lchown(path, *owner)
        if not stat.S_ISLNK(status.st_mode):
            os.chmod(path, changed_mode(status.st_mode, order.mode) if order.mode else stat.S_IMODE(status.st_mode))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)

    def _make_folders(self, path: str) -> None:
        path = os.path.realpath(path)
        if not os.path.isdir(path):
            self._make_folders(os.path.dirname(path))
            os.mkdir(path)
            if self._owner:
                os.chown(path, *self._owner)

    def _unpack(self, path: str) -> bool:
        """Unpack a file into the target if it is a tar archive, and return whether it is."""
        import tarfile

        if not tarfile.is_tarfile(path):
            return False
        folder = self._order.target.rstrip("/")
        with tarfile.open(path) as archive:
            members = [member for member in archive if not member.ischr() and not member.isblk()]
            if not members:  # Any file that starts with zeros reads as an empty archive.
                return False
            members = [each for each in members if not _is_mounted(os.path.normpath(f"{folder}/{each.name}"))]
            if self._owner:
                for member in members:
                    member.uid, member.gid = self._owner
            self._make_folders(self._order.target)
            archive.extraction_filter = lambda member, _: member  # The sandbox is what confines it.
            archive.extractall(self._order.target, members, numeric_owner=True)
        return True

    def _download(self, url: str) -> None:
        import hashlib
        import ssl
        import tempfile
        import urllib.parse
        import urllib.request

        order = self._order
        name = urllib.parse.unquote(urllib.parse.urlsplit(url).path).rpartition("/")[2]
        target = os.path.realpath(self._file_target(name or "__unnamed__"))
        self._make_folders(os.path.dirname(target))
        digest = hashlib.new(order.checksum.partition(":")[0] or "sha256")
        context = ssl.create_default_context(cafile=order.certificates)
        request = urllib.request.Request(url, headers={"User-Agent": "clawtree"})
        descriptor, path = tempfile.mkstemp(dir=os.path.dirname(target))
        with open(descriptor, "wb") as file, urllib.request.urlopen(request, timeout=60, context=context) as response:
            while chunk := response.read(1 << 20):
                digest.update(chunk)
                file.write(chunk)
            if response.length:
                sys.exit(f"the download of {url} broke off")
        if order.checksum not in ("", f"{digest.name}:{digest.hexdigest()}"):
            sys.exit(f"{url} has the checksum {digest.name}:{digest.hexdigest()}, and not {order.checksum}")
        if order.unpacks_urls and self._unpack(path):
            return os.unlink(path)
        os.replace(path, target)
        self._set_attributes(target, os.stat(target))


if __name__ == "__main__":
    os.umask(0o022)
    try:
        _Copier(Order(**json.loads(sys.argv[1]))).run()
    except OSError as error:
        sys.exit(str(error))
