"""The file of predictions that `infer` appends to, and resumes from."""

import codecs
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import exclusive, write_atomically, writing_to
from clawtree.core.storage.journal import Journal
from clawtree.grounding.data.benchmarks import Benchmark
from clawtree.grounding.data.items import Item
from clawtree.grounding.data.rows import read_rows
from clawtree.grounding.scoring.predictions import Prediction, read_predictions, recorded

_PINNED = ("benchmark", "model", "profile_hash")
_OPENING = b'{"version"'


class PredictionsFile:
    """The file that `--out` names. `predictions` holds the last row of each item, by the item's key."""

    def __init__(self, path: Path, benchmark: Benchmark, origin: Mapping[str, str]) -> None:
        self._path = path
        # A profile's file may have moved, and `judge` finds it by the name in the rows.
        earlier = (replace(each, origin=each.origin | dict(origin)) for each in _earlier(path, benchmark, origin))
        self.predictions = {each.item.key: each for each in earlier}

    def require_same_wording(self, items: Sequence[Item]) -> None:
        """Refuse items that the file has in other words. OSWorld-G has two wordings, and one file would count both."""
        asked = {item.key for item in items}
        others = (each.item for key, each in self.predictions.items() if key not in asked)
        answered = {(item.id, item.image, item.target) for item in others}
        for item in items:
            same = item.key in self.predictions or (item.id, item.image, item.target) not in answered
            require(same, f"{self._path} has the item {item.id} in other words; give another --out")

    def is_done(self, item: Item, prompt: str) -> bool:
        """Return whether an item has a reply. Refuse one that was asked with another prompt."""
        earlier = self.predictions.get(item.key)
        if earlier and earlier.origin.get("prompt") != prompt:
            raise InputError(f"{self._path} was made with other prompts than these; give another --out")
        return bool(earlier and not earlier.answer.error and earlier.item.size == item.size)

    def add(self, prediction: Prediction) -> None:
        """Append a prediction. It reaches the disk before it counts."""
        with writing_to(self._path):
            Journal(self._path).append(prediction.record())
        self.predictions[prediction.item.key] = prediction

    def tidy(self, items: list[Item]) -> None:
        """Rewrite the file with one row for each item, in the benchmark's order and with its present annotation."""
        rest = dict(self.predictions)
        known = [(item, rest.pop(item.key)) for item in items if item.key in rest]
        rows = [*(Prediction(item, each.answer, each.origin) for item, each in known), *rest.values()]
        with writing_to(self._path):
            write_atomically(self._path, "".join(map(_line, rows)))


@contextmanager
def open_predictions_file(path: Path, benchmark: Benchmark, origin: Mapping[str, str]) -> Iterator[PredictionsFile]:
    """Lock and read the file. Refuse one that was made with another benchmark, model or profile."""
    require(path.suffix.lower() == ".jsonl" and not path.is_dir(), f"--out {path} must name a .jsonl file")
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            busy = f"another command is writing {path}; wait for it, or give another --out"
            stack.enter_context(exclusive(path.with_name(f".{path.name}.lock"), busy))
            file = PredictionsFile(path, benchmark, origin)
        except OSError as error:
            raise InputError(f"{path} cannot be written ({error.strerror}); give another --out") from None
        yield file


def _line(prediction: Prediction) -> str:
    return json.dumps(prediction.record()) + "\n"


def _earlier(path: Path, benchmark: Benchmark, origin: Mapping[str, str]) -> list[Prediction]:
    if not path.exists():
        return []
    if _may_be_ours(path):
        Journal(path).drop_torn_line()
    if not path.read_bytes().strip():
        return []
    rows = read_rows(path)
    for key in _PINNED:
        was = recorded(rows, key)
        require(was, f"{path} was not written by this command; give another --out")
        require(was == origin[key], f"{path} was made with the {key} {was}, not {origin[key]}; give another --out")
    return read_predictions(rows, benchmark, None)


def _may_be_ours(path: Path) -> bool:
    """Return whether a file begins as this command's rows do. A file of any other kind must not be repaired."""
    with path.open("rb") as file:
        start = file.read(len(codecs.BOM_UTF8) + len(_OPENING)).removeprefix(codecs.BOM_UTF8)
    return _OPENING.startswith(start[: len(_OPENING)])
