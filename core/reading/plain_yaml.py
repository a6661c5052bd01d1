"""A YAML file as texts, lists and tables. Values stay as written, so that `No` is a label and `07:30` a time."""

import logging
from pathlib import Path
from typing import Any

import yaml

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import read_yaml

log = logging.getLogger(__name__)


def read_plain_yaml(path: Path, allow_repeats: bool = False) -> Any:
    """Read a YAML file. With `allow_repeats`, a repeated key keeps its last value, with a warning."""
    node = read_yaml(path)
    try:
        return _Constructor(path, allow_repeats).construct_document(node) if node else None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} is not plain YAML; use only texts, lists and named fields") from None


class _Constructor(yaml.constructor.BaseConstructor):
    def __init__(self, path: Path, allow_repeats: bool) -> None:
        super().__init__()
        self._path = path
        self._allow_repeats = allow_repeats

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Build a mapping, and catch a repeated key, which a forgotten `-` makes and YAML would accept."""
        seen = set()
        for key, _ in node.value:
            where = f"{self._path}, line {key.start_mark.line + 1}"
            require(isinstance(key.value, str), f"{where}: not plain YAML; put a text that begins with {{ in quotes")
            if key.value in seen:
                require(self._allow_repeats, f"{where}: `{key.value}` is given twice; remove one")
                log.warning("%s: `%s` is given twice, and only the last counts", where, key.value)
            seen.add(key.value)
        return super().construct_mapping(node, deep)
