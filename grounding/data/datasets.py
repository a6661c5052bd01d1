"""A benchmark's items, each with the folder that holds its screenshot."""

from pathlib import Path

from clawtree.core.errors import require
from clawtree.grounding.data.annotations import read_item
from clawtree.grounding.data.benchmarks import Benchmark
from clawtree.grounding.data.items import Item
from clawtree.grounding.data.rows import note_repeats, read_rows
from clawtree.grounding.data.screenshots import Screenshots
from clawtree.grounding.data.shards import STEPS_FILE, shards_at, unpacked


def read_dataset(path: Path, benchmark: Benchmark, images: Path | None, limit: int | None) -> list[tuple[Item, Path]]:
    """Return each item with its screenshot's folder.

    A `limit` takes items at even distances, since the files are sorted by application.
    """
    if shards := shards_at(path):
        files = [unpacked(shard) / STEPS_FILE for shard in shards]
        rows = [row for file in files if file.stat().st_size for row in read_rows(file)]
        require(rows, f"{path} holds no test episode; add the other shards")
        screenshots = Screenshots(files[0].parents[1], path)
    else:
        rows = read_rows(path)
        screenshots = Screenshots(images, path)
    read = (read_item(row, benchmark, screenshots) for row in rows)
    items = list({item.key: item for item in read}.values())
    note_repeats(path, len(rows), len(items))
    count = min(limit or len(items), len(items))
    taken = [items[index * len(items) // count] for index in range(count)]
    return [(item, screenshots.folder_of(item.image)) for item in taken]
