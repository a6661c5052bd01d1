"""Recognising the sources that must go through `clawtree tasks import` before they are tasks."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from clawtree.core.errors import InputError
from clawtree.core.reading.json_records import peek_text

_REGISTRY_START = re.compile(r'\s*\[\s*\{(?:\s*"\w+"\s*:\s*"(?:[^"\\]|\\.)*"\s*,)*\s*"(?:tasks|metrics)"\s*:\s*\[')
_HEAD_BYTES = 1 << 16


def are_swe_columns(names: Iterable[object]) -> bool:
    """Return whether a table's columns are those of SWE-bench, SWE-Gym, SWE-smith or R2E-Gym."""
    columns = {str(name).strip().lower() for name in names}
    return {"fail_to_pass", "instance_id"} <= columns or {"expected_output_json", "docker_image"} <= columns


def is_registry(path: Path) -> bool:
    """Return whether a file begins as Harbor's registry.json does."""
    try:
        head = peek_text(path, _HEAD_BYTES)
    except OSError:
        return False
    return bool(_REGISTRY_START.match(head)) and '"path"' in head


def import_first(source: object, holds: str) -> InputError:
    """Return the error for a `tasks=` that names such a source. `holds` says what it is."""
    command = f"clawtree tasks import {shlex.quote(str(source))} DIR"
    return InputError(f"{source} holds {holds}, which must be imported first; run `{command}`, and use tasks=DIR")
