"""Opening a table by its name: a file, a Hugging Face data set, or the folder of one.

sums.csv                     also .tsv, .jsonl, .json, .parquet and .arrow
openai/gsm8k:main:test       a data set, with an optional subset (its "config") and split
data/gsm8k:test              a download of one, or what `save_to_disk` wrote
"""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Any

from clawtree.bench.tables.csv_rows import read_csv_rows
from clawtree.bench.tables.library import using_datasets
from clawtree.bench.tables.recognition import CSV_SUFFIXES, JSON_SUFFIXES, TABLE_SUFFIXES
from clawtree.bench.tables.rows import IndexedRows, JoinedRows, Rows
from clawtree.core.errors import InputError, require
from clawtree.core.reading.json_records import peek_text
from clawtree.core.storage.disk import user_path

TRAINING_SPLITS = ("train",)
EVALUATION_SPLITS = ("test", "validation", "valid", "dev", "eval")
_CARD = re.compile(r"---\n(?:(?!---).*\n)*?(?:configs|dataset_info):")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Table:
    """An open table."""

    name: str
    """A name that opens the same rows from any working directory. It has the split, if there was a choice."""
    rows: Rows


def open_table(source: str, splits: Sequence[str] = TRAINING_SPLITS, expected: Collection[str] = ()) -> Table:
    """Open a table. If `source` names none of its several splits, the first of `splits` that it has is used.

    `expected` are likely names of columns, by which a CSV file's header is told from a title above it.
    """
    base, selectors = split_selectors(source)
    path = user_path(base)
    try:
        if path.is_file():
            require(not selectors, f"{base} is one file, which has no splits; leave out :{':'.join(selectors)}")
            return Table(str(path.resolve()), _read_file(path.resolve(), expected))
        if is_saved_data_set(path):
            return _open_saved(path.resolve(), selectors, splits)
        require(path.is_dir() or names_hub_data_set(source), f"there is no table at {source}; check the path")
        return _open_data_set(str(path.resolve()) if path.is_dir() else base, selectors, splits, expected)
    except OSError as error:
        raise InputError(f"{error.filename or source} cannot be read: {error.strerror}") from None


def rows_in_memory(rows: Any, name: str = "the rows in memory") -> Rows:
    """Return the `Rows` of a `datasets.Dataset`, or of any other iterable of dicts."""
    require(not isinstance(rows, dict | str), f"{name} must be a list of dicts or one split of a data set")
    return IndexedRows(name, rows.with_format(None) if hasattr(rows, "with_format") else list(rows))


def split_selectors(source: str) -> tuple[str, list[str]]:
    """Split `NAME:SUBSET:SPLIT` into the name and the rest. A path that exists keeps its own colons."""
    base = source
    selectors: list[str] = []
    while len(selectors) < 2 and ":" in base and not os.path.exists(user_path(base)):
        base, _, selector = base.rpartition(":")
        selectors.insert(0, selector)
    return base, selectors


def names_hub_data_set(source: str) -> bool:
    """Return whether a source has the form OWNER/NAME, and does not look like a mistyped path."""
    base, _ = split_selectors(source)
    path = Path(base)
    return bool(_HUB_NAME.fullmatch(base)) and not path.parent.exists() and path.suffix.lower() not in TABLE_SUFFIXES


def is_saved_data_set(path: Path) -> bool:
    """Return whether a folder was written by `save_to_disk`."""
    is_one_split = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    return is_one_split or (path / "dataset_dict.json").is_file()


def has_data_set_card(folder: Path) -> bool:
    """Return whether a folder's README.md is the card of a data set."""
    card = folder / "README.md"
    return card.is_file() and bool(_CARD.match(peek_text(card, 1 << 16)))


def _read_file(path: Path, expected: Collection[str]) -> Rows:
    suffix = path.suffix.lower()
    require(suffix in TABLE_SUFFIXES, f"{path} is no table; give a file that ends in {', '.join(TABLE_SUFFIXES)}")
    if suffix in JSON_SUFFIXES:
        from clawtree.bench.tables.json_rows import read_json_rows  # It imports NumPy.

        return read_json_rows(path)
    if suffix in CSV_SUFFIXES:
        return read_csv_rows(path, expected)
    kind = suffix.removeprefix(".")
    with using_datasets(f"{path} cannot be read as {kind.title()}", "fetch or write it again") as datasets:
        return IndexedRows(str(path), datasets.load_dataset(kind, data_files=escape(str(path)), split="train"))


def _open_saved(path: Path, selectors: Sequence[str], preferred: Sequence[str]) -> Table:
    with using_datasets(f"{path} cannot be read as a data set", "save it again") as datasets:
        saved = datasets.load_from_disk(str(path))
    splits = saved if isinstance(saved, dict) else {"train": saved}
    split = _choose_split(str(path), list(splits), ":".join(selectors), preferred)
    name = f"{path}:{split}" if len(splits) > 1 else str(path)
    return Table(name, rows_in_memory(splits[split], name))


def _open_data_set(base: str, selectors: Sequence[str], preferred: Sequence[str], expected: Collection[str]) -> Table:
    """Open a data set on the Hub or in a folder. Its card or its files' names say which files make which split."""
    is_local = os.path.isdir(base)
    problem = f"{base} cannot be read as a data set"
    fix = "download its data files too, or name one of them"
    if not is_local:
        problem = f"there are no tasks at {base}, and it cannot be loaded from the Hugging Face Hub"
        fix = "check the name and the network, and set HF_TOKEN for a private data set"
    with using_datasets(problem, fix) as datasets:
        subset, split = _read_selectors(base, selectors, datasets.get_dataset_config_names(base))
        try:
            builder = datasets.load_dataset_builder(base, subset)
        except ValueError as error:
            if subset or "Config name is missing" not in str(error):
                raise
            subsets = datasets.get_dataset_config_names(base)
            raise InputError(f"{base} has the subsets {', '.join(subsets)}; name one, as {base}:{subsets[0]}") from None
        files = {str(name): paths for name, paths in (builder.config.data_files or {}).items()}
        splits = list(files or builder.info.splits)
        split = _choose_split(base, splits, split, preferred)
        name = ":".join(filter(None, [base, subset, split if len(splits) > 1 else None]))
        paths = [Path(path) for path in files.get(split, [])]
        if is_local and all(path.suffix.lower() in TABLE_SUFFIXES for path in paths):
            return Table(name, JoinedRows([_read_file(path, expected) for path in paths]))
        return Table(name, IndexedRows(name, datasets.load_dataset(base, subset, split=split)))


def _read_selectors(base: str, selectors: Sequence[str], subsets: Sequence[str]) -> tuple[str | None, str]:
    """Return the subset and the split that are named. A single word is a subset if there is one of that name."""
    if not selectors:
        return None, ""
    if selectors[0] in subsets:
        return selectors[0], "".join(selectors[1:])
    require(len(selectors) == 1, f"{base} has no subset `{selectors[0]}`; name one of: {', '.join(subsets)}")
    return None, selectors[0]


def _choose_split(base: str, splits: Sequence[str], named: str, preferred: Sequence[str]) -> str:
    if named:
        require(named in splits, f"{base} has no split `{named}`; name one of: {', '.join(splits)}")
        return named
    found = [split for split in preferred if split in splits] or splits
    require(
        len(splits) == 1 or found[0] in preferred,
        f"{base} has the splits {', '.join(splits)}; name one, as {base}:{splits[0]}",
    )
    return found[0]
