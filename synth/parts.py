"""The parts of a task as a model writes them. They are untrusted: checked here, and run only in sandboxes.

Every error is worded for the model, which is asked to repair it.
"""

import ast
import json
import re
import warnings
from typing import Any

from clawtree.bench.formats.clawgym.entry import WORKDIR
from clawtree.bench.formats.files import require_writable, workspace_path
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, encodable, items, table, text
from clawtree.core.sandboxing import File

MAX_PROMPT_CHARS = 12_000
MAX_SCRIPT_CHARS = 64_000
MAX_INPUT_CHARS = 256_000
MAX_FILES = 40
MAX_PATH_CHARS = 200
MAX_RULES = 5
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_WHERE = "the object"


def read_prompt(fields: Fields) -> str:
    return bounded("`prompt`", text(_WHERE, fields, "prompt", "the request"), MAX_PROMPT_CHARS).strip()


def read_files(value: Any) -> dict[str, str]:
    require(isinstance(value, dict), "`files` must be an object from each file's path to its text")
    require(len(value) <= MAX_FILES, f"there are {len(value)} files, and the limit is {MAX_FILES}")
    files = {read_path(path): read_content(path, content) for path, content in value.items()}
    require(len(files) == len(value), "two of the `files` have the same path")
    bounded("the text of the `files`", "".join(files.values()), MAX_INPUT_CHARS)
    require_writable("`files`", dict.fromkeys(files, File(b"")))
    return files


def read_path(value: Any) -> str:
    path = workspace_path("the file", value, WORKDIR)
    plain = value.isprintable() and "\\" not in value and not path.startswith("~") and not value.endswith("/")
    require(plain and path != "." and len(path) <= MAX_PATH_CHARS, f"{value[:60]!r} is not a plain, short file path")
    parts = path.lower().split("/")
    require(parts[0] != "reward", f"{path} lies in reward/, which is kept for the checker")
    # Git would run what its settings name, on the machine of whoever looks at the task.
    require(".git" not in parts, f"{path} lies in .git/, which a task may not hold")
    return path


def read_content(path: str, content: Any) -> str:
    if isinstance(content, dict | list) and path.lower().endswith(".json"):
        content = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    require(isinstance(content, str), f"the content of {path} must be one string")
    return bounded(path, content, MAX_INPUT_CHARS)


def read_python(fields: Fields, key: str) -> str:
    source = _read_script(fields, key, "a Python program")
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except SyntaxError as error:
        raise InputError(f"`{key}` is not Python: {error.msg}, on its line {error.lineno}") from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(f"`{key}` is nested too deeply") from None
    return source


def read_shell(fields: Fields, key: str) -> str:
    source = _read_script(fields, key, "a bash script")
    require("/solution/" not in source, f"`{key}` must stand alone, with nothing from /solution/")
    return source


def read_rules(value: Any) -> list[Fields]:
    """Read a rubric into the form of `data_entry.json`, whose reader checks the levels."""
    rules = [table(_WHERE, "each of `rubric`", rule) for rule in items(_WHERE, "`rubric`", value)]
    require(len(rules) <= MAX_RULES, f"`rubric` has {len(rules)} criteria, and the limit is {MAX_RULES}")
    bounded("`rubric`", json.dumps(rules), MAX_PROMPT_CHARS)
    names = [text("a criterion", rule, "name", "a short title").strip() for rule in rules]
    require(len({name.lower() for name in names}) == len(names), "two criteria of `rubric` have the same name")
    return list(map(_read_rule, names, rules))


def bounded(name: str, value: str, limit: int) -> str:
    require(len(value) <= limit, f"{name} has {len(value)} characters, and the limit is {limit}")
    require("\0" not in value, f"{name} must be plain text")
    return encodable(value)


def _read_script(fields: Fields, key: str, meaning: str) -> str:
    source = bounded(f"`{key}`", text(_WHERE, fields, key, meaning), MAX_SCRIPT_CHARS).replace("\r\n", "\n")
    if fenced := _FENCED.fullmatch(source):
        source = fenced[1]
    return source.strip() + "\n"


def _read_rule(name: str, rule: Fields) -> Fields:
    scores = table(name, "`scores`", rule.get("scores"))
    ends = {level.removesuffix(".0") for level in scores} >= {"0", "1"}
    distinct = len(set(map(str, scores.values()))) == len(scores)
    require(
        ends and distinct, f'the `scores` of {name} must describe "0", "1" and the levels between, each differently'
    )
    require(rule.get("file_path"), f"the criterion {name} has no `file_path`")
    return {"name": name, "file_path": read_path(rule["file_path"]), "scores": scores}
