"""Harbor's registry: a JSON list of data sets, each of whose tasks is a folder at a commit of a git repository."""

import logging
import os
import posixpath
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from clawtree.bench.formats.files import TaskFiles
from clawtree.bench.importers.draft import Draft, Entry, refused
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, items, parse_json, table, text
from clawtree.core.reading.json_records import MAX_LIST_BYTES
from clawtree.core.storage.disk import not_utf8

PUBLIC_URL = "https://raw.githubusercontent.com/laude-institute/harbor/main/registry.json"
DOWNLOAD_TIMEOUT_S = 60
GIT_TIMEOUT_S = 3600
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LISTED_NAMES = 40

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Listed:
    """A task as the registry lists it. One without `git_url` is a folder on this machine."""

    name: str
    git_url: str
    commit: str
    path: str


def read(path: Path) -> Any:
    """Return the registry in a file. The public one is larger than a task's text file may be."""
    require(path.stat().st_size <= MAX_LIST_BYTES, f"{path} has over {MAX_LIST_BYTES >> 20} MB; split it")
    try:
        return parse_json(path, path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise not_utf8(path) from None


def download(url: str) -> Any:
    """Return the registry at an address."""
    import httpx

    try:
        response = httpx.get(url, follow_redirects=True, timeout=DOWNLOAD_TIMEOUT_S).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{url} cannot be downloaded ({cause}); check the address and the network") from None
    return parse_json(url, response.text)


def find_entries(
    where: str, registry: Any, dataset: str | None, limit: int | None, home: Path | None
) -> Iterator[Entry]:
    """Return the first `limit` tasks of a data set. `home` is the registry's folder, if it is on this machine."""
    chosen = _choose(where, [table(where, "each data set", each) for each in items(where, "it", registry)], dataset)
    metrics = [table(where, "each metric", each) for each in items(where, "`metrics`", chosen.get("metrics"))]
    if any(metric.get("type", "mean") != "mean" for metric in metrics):
        log.warning("%s has metrics of its own, which are not imported; Clawtree reports means", chosen.get("name"))
    return _entries(where, items(where, "`tasks`", chosen.get("tasks"))[:limit], home)


def _entries(where: str, listing: list[Any], home: Path | None) -> Iterator[Entry]:
    """Yield the tasks of one commit after another. An entry can be converted until the next is asked for."""
    by_source: dict[tuple[str, str], list[_Listed]] = {}
    for position, each in enumerate(listing):
        try:
            task = _read_listed(f"{where}, task {position + 1}", each)
        except InputError as error:
            yield refused(f"task {position + 1}", error)
        else:
            by_source.setdefault((task.git_url, task.commit), []).append(task)
    for (git_url, commit), tasks in by_source.items():
        if not git_url:
            yield from (Entry(task.name, partial(_local_task, home, task.path)) for task in tasks)
            continue
        with tempfile.TemporaryDirectory(prefix="clawtree-import-") as scratch:
            try:
                _check_out(git_url, commit, [task.path for task in tasks], Path(scratch))
            except InputError as error:
                yield from (refused(task.name, error) for task in tasks)
            else:
                yield from (Entry(task.name, partial(_checked_out_task, Path(scratch), task.path)) for task in tasks)


def _choose(where: str, datasets: list[Fields], wanted: str | None) -> Fields:
    """Return the data set `NAME[@VERSION]`. Without a version it is `head`, or else the highest, as in Harbor."""
    name, _, version = (wanted or "").partition("@")
    found = [each for each in datasets if name in ("", each.get("name")) and version in ("", str(each.get("version")))]
    if len({str(each.get("name")) for each in found}) != 1:
        similar = [each for each in datasets if name in str(each.get("name"))] or datasets
        names = sorted(f"{each.get('name')}@{each.get('version')}" for each in similar)
        problem = f"has no data set {wanted}" if wanted else f"has {len(datasets)} data sets"
        more = ", ..." if len(names) > _LISTED_NAMES else ""
        raise InputError(f"{where} {problem}; give --dataset one of: {', '.join(names[:_LISTED_NAMES])}{more}")
    return max(found, key=lambda each: _recency(str(each.get("version"))))


def _recency(version: str) -> tuple[bool, list[int], str]:
    numbers = re.fullmatch(r"v?(\d+(?:\.\d+)*)", version)
    return version == "head", list(map(int, numbers[1].split("."))) if numbers else [], version


def _read_listed(where: str, listed: Any) -> _Listed:
    fields = table(where, "it", listed)
    return _Listed(
        name=text(where, fields, "name", "its name").replace("/", "__"),
        git_url=str(fields.get("git_url", "")),
        commit=str(fields.get("git_commit_id") or "HEAD"),
        path=posixpath.normpath(text(where, fields, "path", "its folder")),
    )


def _check_out(git_url: str, commit: str, paths: list[str], folder: Path) -> None:
    """Fetch these folders of one commit, and none of the repository's other files or history."""

    def git(*arguments: str, stdin: str = "") -> None:
        variables = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
        run = partial(subprocess.run, env=variables, capture_output=True, text=True, errors="replace")
        run(["git", "-C", str(folder), *arguments], input=stdin, timeout=GIT_TIMEOUT_S, check=True)

    # Hugging Face's server fails at fetching files later.
    on_demand = [] if "huggingface.co" in git_url else ["--filter=blob:none"]
    patterns = "".join("/*\n" if path == "." else "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", path) + "/\n" for path in paths)
    failure = f"{commit} of {git_url} cannot be fetched"
    try:
        git("init", "--quiet")
        git("remote", "add", "--", "origin", os.path.abspath(git_url) if os.path.isdir(git_url) else git_url)
        git("sparse-checkout", "set", "--no-cone", "--stdin", stdin=patterns)
        git("fetch", "--quiet", "--depth=1", *on_demand, "--", "origin", commit)
        git("checkout", "--quiet", "FETCH_HEAD")
    except subprocess.CalledProcessError as error:
        said = [line for line in error.stderr.splitlines() if line.startswith(("fatal", "error"))]
        raise InputError(f"{failure} ({said[0] if said else error.stderr.strip()})") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{failure} within {GIT_TIMEOUT_S} s") from None
    except FileNotFoundError:
        raise InputError(f"{failure} without git; install it") from None


def _checked_out_task(checkout: Path, path: str) -> Draft:
    folder = checkout / path
    require(folder.resolve().is_relative_to(checkout.resolve()), f"its path {path} leads out of its repository")
    require(folder.is_dir(), f"its repository has no folder {path} at that commit")
    return _copy(folder)


def _local_task(home: Path | None, path: str) -> Draft:
    if home is None:
        raise InputError("it has no `git_url`, and a downloaded registry may not name this machine's folders")
    folder = Path(path) if os.path.isdir(path) else home / path
    require(folder.is_dir(), f"there is no folder {path}")
    return _copy(folder)


def _copy(folder: Path) -> Draft:
    require((folder / "task.toml").is_file(), "its folder has no task.toml")
    tree = TaskFiles(folder, contents=True).tree(folder)
    files = {name: file for name, file in tree.items() if name.partition("/")[0] != ".git"}
    for name, file in files.items():
        require(not (file and file.data.startswith(_LFS_POINTER)), f"{name} is kept in Git LFS; install git-lfs")
    return Draft(files)
