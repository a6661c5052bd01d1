"""Looking a user up as Docker does. libc's own look-up would load libraries that the agent can replace."""

from __future__ import annotations

from clawtree.actors.sandbox.live.inside import files

MAX_TABLE_BYTES = 1 << 20


def find(user: str) -> tuple[str, int, int, list[int], str]:
    """Return the name, user id, group id, further groups and home folder of `NAME` or `UID`, with `:GROUP` or not."""
    wanted, _, group = user.partition(":")
    wanted = wanted or "0"
    accounts = [row for row in _rows("/etc/passwd", 6) if row[3].isdecimal()]
    accounts.append(["root", "", "0", "0", "", "/root"])
    if wanted.isdecimal():
        accounts.append([wanted, "", wanted, "0", "", "/"])
    name, _, uid, gid, _, home = _find(accounts, wanted, "user")
    groups = _rows("/etc/group", 4)
    further = [int(row[2]) for row in groups if name in row[3].split(",")]
    if group:
        gid = group if group.isdecimal() else _find([*groups, ["root", "", "0"]], group, "group")[2]
        further = []
    return name, int(uid), int(gid), sorted({int(gid), *further}), home or "/"


def _rows(path: str, columns: int) -> list[list[str]]:
    lines = files.read_small(path, MAX_TABLE_BYTES).decode(errors="replace").splitlines()
    rows = [line.split(":")[:columns] for line in lines]
    return [row for row in rows if len(row) == columns and row[2].isdecimal()]


def _find(rows: list[list[str]], wanted: str, kind: str) -> list[str]:
    for row in rows:
        if wanted in (row[0], row[2]):
            return row
    raise ValueError(f"the container has no {kind} {wanted}")
