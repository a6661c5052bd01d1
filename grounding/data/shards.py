"""AndroidControl's own shards. Their test episodes are unpacked once into the cache, as one item a step."""

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.reading import fields
from clawtree.core.storage.disk import atomic_folder, cache_folder, locked
from clawtree.grounding.data.annotations import item_record

STEPS_FILE = "steps.jsonl"
_SHARDS = "android_control-*-of-*"

log = logging.getLogger(__name__)


def shards_at(path: Path) -> list[Path]:
    """Return the shards in a folder, or the one that a path names. Any other path has none."""
    if path.is_dir():
        return sorted(path.glob(_SHARDS))
    return [path] if path.match(_SHARDS) and path.is_file() else []


def unpacked(shard: Path) -> Path:
    """Return the cached folder with a shard's `STEPS_FILE`. Its items name their screenshots from the folder above."""
    splits = shard.with_name("splits.json")
    require(splits.is_file(), f"{splits} is missing; put it beside the shards, since it names the test episodes")
    test = fields.table(splits, "the file", fields.read_json(splits)).get("test")
    wanted = sorted(map(str, fields.items(splits, "`test`", test)))
    require(wanted, f"{splits} lists no `test` episodes; fetch it again")
    stamp = repr([shard.name, shard.stat().st_size, shard.stat().st_mtime_ns, wanted])
    folder = cache_folder() / "androidcontrol" / hashlib.sha256(stamp.encode()).hexdigest()[:16]
    with locked(folder):
        if not folder.exists():
            log.info("Unpacking %s into %s", shard.name, folder)
            with atomic_folder(folder, durable=False) as partial:
                _unpack(shard, set(wanted), partial, folder.name)
    return folder


def _unpack(shard: Path, wanted: set[str], folder: Path, folder_name: str) -> None:
    try:
        from clawtree.grounding.data.episodes import READ_ERRORS, read_steps
    except ModuleNotFoundError as error:
        raise InputError(f"AndroidControl's shards need {error.name}; pip install 'clawtree[androidcontrol]'") from None

    lines = []
    try:
        for item, png in read_steps(shard, wanted):
            (folder / item.image).write_bytes(png)
            record = item_record(replace(item, image=f"{folder_name}/{item.image}"))
            lines.append(json.dumps(record) + "\n")
    except READ_ERRORS as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{shard} cannot be unpacked ({cause}); fetch it again, and check the cache's disk") from None
    (folder / STEPS_FILE).write_text("".join(lines))
