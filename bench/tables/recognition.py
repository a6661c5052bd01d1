"""Telling a plain table from the task formats that are stored in the same kinds of file."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from clawtree.bench.formats.benchmarks.officeqa import OFFICEQA
from clawtree.bench.formats.clawgym.entry import RUBRIC_FIELDS
from clawtree.bench.formats.format import HEAD_BYTES
from clawtree.core.errors import InputError
from clawtree.core.reading.fields import parse_json, table
from clawtree.core.reading.json_records import peek_text, records

FORMAT = "table"
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
CSV_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = (*JSON_SUFFIXES, *CSV_SUFFIXES, ".parquet", ".arrow")
WORKSPACE_FIELDS = ("hook_code", "input_files", "reward_files", "data_entry_extra", "mcp_servers", "simulated_user")
"""The fields that only a JSON task file reads."""
_FIELDS_BESIDE_PROMPT = (*RUBRIC_FIELDS, "format_version", "sandbox", "timeout_s")
"""The fields that make a task file only beside a `prompt` that is text."""
_TASK_FILE_KEY = re.compile(rf'"\s*({"|".join(WORKSPACE_FIELDS)})\s*"\s*:', re.IGNORECASE)
_SAMPLED_ROWS = 100


def is_table_file(path: Path, has_named_prompt: bool = False) -> bool:
    """Return whether a file is a plain table, and neither OfficeQA's nor tasks with workspaces, checkers or rubrics.

    Where the user has named the prompt's column, only a workspace or a checker makes it anything else.
    """
    try:
        return _is_table_file(path, has_named_prompt)
    except OSError:  # The reader of task files reports it.
        return False


def _is_table_file(path: Path, has_named_prompt: bool) -> bool:
    suffix = path.suffix.lower()
    if suffix in CSV_SUFFIXES:
        return has_named_prompt or not OFFICEQA.holds_tasks(path, peek_text(path, HEAD_BYTES))
    if suffix not in JSON_SUFFIXES:
        return suffix in TABLE_SUFFIXES
    has_row = False
    with suppress(InputError):
        for _, text in islice(records(path), _SAMPLED_ROWS):
            try:
                fields = table(path, "a row", parse_json(path, text.removeprefix("\ufeff")))
            except InputError:
                if _TASK_FILE_KEY.search(text):
                    return False
                continue
            has_text_prompt = not has_named_prompt and isinstance(fields.get("prompt"), str)
            if fields.keys() & WORKSPACE_FIELDS or (has_text_prompt and fields.keys() & _FIELDS_BESIDE_PROMPT):
                return False
            has_row = True
    return has_row
