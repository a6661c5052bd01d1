"""A program that unpacks one layer from its standard input into a folder, in the format of overlayfs.

It runs from its source, on the node's Python, as the root of an image's ids. It first makes the folder its own root,
so that no path or link in the archive leads out of it. Its arguments are the folder, the number of ids, and
`stacked` or `flat`. A flat folder already holds the lower layers, and a whiteout deletes from it.
"""

from __future__ import annotations

import io
import os
import shutil
import stat
import sys
import tarfile

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"
_NOBODY = 65534


def main() -> None:
    os.umask(0o022)
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    source = io.BufferedReader(io.FileIO(0))
    if not source.peek(1):
        return
    with tarfile.open(fileobj=source, mode="r|", bufsize=1 << 16) as archive:
        sys.meta_path.clear()  # From here on, an import would run the image's code.
        os.chroot(".")
        unpack(archive, int(sys.argv[2]), flat=sys.argv[3] == "flat")
    while source.read(1 << 20):
        pass


def unpack(archive: tarfile.TarFile, ids: int, flat: bool) -> None:
    folders = {}
    hidden = []
    written = set()
    for member in archive:
        path = os.path.normpath(f"/{member.name.lstrip('/')}")
        parent, name = os.path.split(path)
        if not os.path.isdir(parent):
            os.makedirs(os.path.realpath(parent))
        if name == _OPAQUE:
            hidden.append(parent)
            path = parent
        elif name.startswith(_WHITEOUT):
            hidden.append(os.path.join(parent, name[len(_WHITEOUT) :]))
            path = parent
        elif member.isdir():
            if not stat.S_ISDIR(_mode(path)):
                _clear(path)
                os.mkdir(path)
            folders[path] = member
        elif not member.ischr() and not member.isblk():
            _clear(path)
            _create(archive, member, path)
            if not member.islnk():
                _set_attributes(member, path, ids)
        while path not in written:
            written.add(path)
            path = os.path.dirname(path)
    for path in hidden:
        if flat:
            _delete_lower(path, written)
        else:
            _hide_lower(path)
    for path, member in folders.items():
        if stat.S_ISDIR(_mode(path)):
            _set_attributes(member, path, ids)


def _hide_lower(path: str) -> None:
    """Hide what lower layers have at a path, and nothing of this one."""
    if not _mode(path):
        os.mknod(path, stat.S_IFCHR, 0)
    elif stat.S_ISDIR(_mode(path)):
        os.setxattr(path, "user.overlay.opaque", b"y")


def _delete_lower(path: str, written: set[str]) -> None:
    if path not in written:
        _clear(path)
    elif stat.S_ISDIR(_mode(path)):
        for name in os.listdir(path):
            _delete_lower(os.path.join(path, name), written)


def _mode(path: str) -> int:
    try:
        return os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _clear(path: str) -> None:
    mode = _mode(path)
    if stat.S_ISDIR(mode):
        shutil.rmtree(path)
    elif mode:
        os.unlink(path)


def _create(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    if member.issym():
        os.symlink(member.linkname, path)
    elif member.islnk():
        os.link(f"/{member.linkname}", path, follow_symlinks=False)
    elif member.isfifo():
        os.mkfifo(path)
    else:
        archive.makefile(member, path)


def _set_attributes(member: tarfile.TarInfo, path: str, ids: int) -> None:
    uid, gid = (each if 0 <= each < ids else _NOBODY for each in (member.uid, member.gid))
    if uid or gid:
        os.lchown(path, uid, gid)
    if not member.issym():
        os.chmod(path, member.mode & 0o7777)
    os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


if __name__ == "__main__":
    main()
