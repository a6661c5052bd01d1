"""Runs a family's `solve` on the working directory, as: MODULE OPTIONS RULE..."""

import importlib
import json
import sys
from pathlib import Path

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.formats import decoded


def main(module: str, options: str, *rules: str) -> None:
    before = {str(path): decoded(path.read_bytes()) for path in Path().rglob("*") if path.is_file()}
    desk = Desk(before, json.loads(options), rules)
    importlib.import_module(module).solve(desk)
    for path in before.keys() - desk.files.keys():
        Path(path).unlink()
    for path, text in desk.files.items():
        if text != before.get(path):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(text.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
