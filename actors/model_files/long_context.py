"""A model folder whose positions reach the run's context. Engine, learner and export all load from it."""

import hashlib
import json
import logging
import math
from pathlib import Path
from typing import Any

from clawtree.actors.model_files.local import context_length, fetch_model, read_config
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import atomic_folder, cache_folder, locked

MAX_FACTOR = 4
_FAMILIES = ("qwen2", "qwen2_moe", "qwen3", "qwen3_moe")
"""The model types whose makers have validated YaRN, up to `MAX_FACTOR`."""
_TRAINED_LENGTHS = {40_960: 32_768}
"""Qwen3's stated limit adds room for a reply to the length that it was trained on."""

log = logging.getLogger(__name__)


def model_for_context(model: str, context: int | None) -> Path:
    """Return the model's own folder if that suffices, or else links to its files beside a config with YaRN."""
    folder = fetch_model(model).absolute()
    config = scaled_config(folder, context, model)
    if config is None:
        return folder
    text = json.dumps(config, indent=2)
    names = sorted(path.name for path in folder.iterdir() if path.name != "config.json")
    target = cache_folder() / "models" / hashlib.sha256(f"{folder}{names}{text}".encode()).hexdigest()[:32]
    try:
        if not target.exists():
            _link(folder, names, text, target)
    except OSError as error:
        raise InputError(f"{target} cannot be written ({error.strerror}); set CLAWTREE_CACHE") from None
    log.debug("For context=%s, %s is loaded with YaRN from %s", context, model, target)
    return target


def scaled_config(folder: Path, context: int | None, model: str) -> dict[str, Any] | None:
    """Return the config with YaRN that reaches the context, or `None` if the model's own does."""
    limit = context_length(folder)
    config = read_config(folder)
    if not context or not limit or context <= limit:
        return None
    key = "rope_parameters" if config.get("rope_parameters") else "rope_scaling"
    rope = config.get(key) or {}
    trained = _TRAINED_LENGTHS.get(limit, limit)
    scalable = config.get("model_type") in _FAMILIES and rope.get("rope_type", rope.get("type", "default")) == "default"
    most = trained * MAX_FACTOR if scalable else limit
    require(context <= most, f"context={context} is past what {model} can read; give at most {most}")
    factor = math.ceil(context / trained)
    yarn = {"rope_type": "yarn", "factor": float(factor), "original_max_position_embeddings": trained}
    return config | {key: rope | yarn, "max_position_embeddings": trained * factor}


def _link(folder: Path, names: list[str], config: str, target: Path) -> None:
    with locked(target):
        if not target.exists():  # Another process on this node may have been first.
            with atomic_folder(target, durable=False) as partial:
                for name in names:
                    (partial / name).symlink_to(folder / name)
                (partial / "config.json").write_text(config)
