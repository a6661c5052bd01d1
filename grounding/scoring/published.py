"""Scores that others have published, by model and benchmark."""

import re
from pathlib import Path

import yaml

_TABLE = Path(__file__).with_name("published.yaml")


def published_scores(model: str, benchmark: str) -> list[tuple[str, float]]:
    """Return each source with its score as a share. A model is known by its name, without its owner or folder."""
    table = yaml.safe_load(_TABLE.read_text())
    if benchmark not in table["columns"]:
        return []
    column = table["columns"].index(benchmark)
    return [
        (source, round(scores[column] / 100, 6))
        for source, models in table["sources"].items()
        for name, scores in models.items()
        if _plain(name) == _plain(model) and column < len(scores) and scores[column] is not None
    ]


def _plain(model: str) -> str:
    return re.sub(r"[^a-z0-9]|instruct|preview", "", model.rstrip("/").rpartition("/")[2].lower())
