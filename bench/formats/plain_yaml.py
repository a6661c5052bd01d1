"""A YAML file as texts, lists and tables. Values stay as written, so that `No` is a label and `07:30` a time."""

from pathlib import Path
from typing import Any

import yaml

from clawtree.core.disk import read_yaml
from clawtree.core.errors import InputError, require


def read_plain_yaml(path: Path) -> Any:
    node = read_yaml(path)
    try:
        return _Constructor(path).construct_document(node) if node else None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} is not plain YAML; use only texts, lists and named fields") from None


class _Constructor(yaml.constructor.BaseConstructor):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Of two equal keys, which a forgotten `-` makes, YAML would silently keep the last."""
        seen = set()
        for key, _ in node.value:
            where = f"{self._path}, line {key.start_mark.line + 1}"
            require(isinstance(key.value, str), f"{where}: not plain YAML; put a text that begins with {{ in quotes")
            require(key.value not in seen, f"{where}: `{key.value}` is given twice; remove one")
            seen.add(key.value)
        return super().construct_mapping(node, deep)
