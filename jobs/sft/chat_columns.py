"""Which columns of a chat file only describe a row, and `sft.columns`, by which a user says what the others are."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.strings import split_list

IGNORE = "ignore"
_DESCRIPTIONS = (
    "id uid uuid guid idx index identifier hash md5 fingerprint version",
    "source origin dataset subset split url link file filename license licence author annotator",
    "category subcategory type kind tag topic subject domain skill ability level difficulty grade language lang",
    "score rating rank reward quality vote upvote views verified correctness flag flagged toxic redacted moderation",
    "model generator teacher temperature top_p seed usage finish_reason count length len",
    "date time timestamp created updated at year country ip meta metadata",
)
_WORDS = "|".join(word for words in _DESCRIPTIONS for word in words.split())
_DESCRIBES = re.compile(
    rf"(.*_)?({_WORDS})s?|categories|.+_tokens|(_|num_|n_|is_|has_|unnamed).*|(task|dataset|model|source|file)_name"
    r"|original_(question|instruction|prompt|answer|response|output)"
)
_CHANGES_TRAINING = re.compile(r"(loss|mask|train|weight|image|img|audio|video|attach|target|tgt)(?!.*_id$)")
"""Names that look like labels, and are not: `has_loss`, `image_url` or `target_language`."""
_MAY_BE_CONTENT = ("source", "sources", "file", "files", "subject", "topic")
_MAX_LABEL_WORDS = 12


class ColumnError(InputError):
    """An error in a whole column or field, which removing one row would not mend. Its message names its own fix."""


def describes(name: str, value: Any) -> bool:
    """Tell whether a field is an id, a source, a category, a score or the like.

    `source` is a data set's name in one file and the text to translate in another, so a long one is no label.
    """
    if name in _MAY_BE_CONTENT:
        return len(str(value).split()) <= _MAX_LABEL_WORDS
    return _is_label_name(name)


@lru_cache(maxsize=1024)
def _is_label_name(name: str) -> bool:
    return bool(_DESCRIBES.fullmatch(re.sub(r"[ .-]", "_", name))) and not _CHANGES_TRAINING.search(name)


def require_column(condition: object, message: str) -> None:
    if not condition:
        raise ColumnError(message)


def leave_out(column: str) -> str:
    """Return the fix that drops a column."""
    return f"leave it out with sft.columns={column}:{IGNORE}"


def read_renames(setting: str | None) -> dict[str, str]:
    """Parse `sft.columns` into the new name of each column."""
    renames = {}
    for pair in split_list((setting or "").lower()):
        old, _, new = (part.strip() for part in pair.rpartition(":"))
        require(old and new, f"sft.columns has `{pair}`; write each as COLUMN:NAME or COLUMN:{IGNORE}")
        renames[old] = new
    return renames


def renamed(row: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, Any]:
    """Apply `sft.columns` to a row."""
    columns: dict[str, Any] = {}
    for old, value in row.items():
        new = renames.get(old, old)
        if new != IGNORE:
            require_column(
                new not in columns, f"sft.columns gives it two columns `{new}`; add {new}:{IGNORE}, or use another name"
            )
            columns[new] = value
    return columns
