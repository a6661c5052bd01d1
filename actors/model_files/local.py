"""Finding a model's files on this node, and saying where it computes. Nothing here imports PyTorch."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import read_text, user_path
from clawtree.core.strings import abbreviate
from clawtree.trainer.cpu.cores import cpu_quota, usable_cores

_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compute:
    """The device and the precision in which a model computes."""

    device: str
    dtype: str
    share: float
    """The share of a node's cores, and of one GPU, that the process may use."""

    def threads(self) -> int:
        cores = min(len(usable_cores()), cpu_quota())
        return max(1, min(int(cores * self.share), 16))


def fetch_model(model: str, weights: bool = True) -> Path:
    """Return a model's folder, after downloading it if need be. A cached model is used without asking the hub."""
    folder = user_path(model)
    if not folder.is_dir():
        is_path = model.startswith(("/", ".", "~")) or model.count("/") > 1
        require(not is_path, f"model={model} is not a folder; correct the path")
        folder = _download(model, weights)
    if missing := _missing_file(folder, weights):
        raise InputError(f"model={model} has no {missing}; give a Hugging Face model with safetensors weights")
    templated = any(folder.glob("chat_template.*")) or _read_json(folder / "tokenizer_config.json").get("chat_template")
    require(templated, f"model={model} has no chat template; use an instruct model, or add a chat_template.jinja")
    return folder


def read_config(folder: Path) -> dict[str, Any]:
    return _read_json(folder / "config.json")


def context_length(folder: Path) -> int | None:
    """Return the most tokens that the model can read, if its config says so."""
    config = _text_config(folder)
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type")) in ("longrope", "su"):
        # Past this length, a token's rotation depends on the longest sequence that is computed with it.
        return (config | rope).get("original_max_position_embeddings")
    return config.get("max_position_embeddings")


def vocabulary_size(folder: Path) -> int:
    return _text_config(folder)["vocab_size"]


def expert_count(folder: Path) -> int:
    config = _text_config(folder)
    return config.get("num_experts") or config.get("num_local_experts") or 0


def has_tower(folder: Path) -> bool:
    """Return whether the model has a vision encoder beside its language model."""
    return {"text_config", "vision_config"} <= read_config(folder).keys()


def weight_shapes(folder: Path) -> dict[str, list[int]]:
    """Return each weight's shape, from the files' headers alone."""
    shapes: dict[str, list[int]] = {}
    for path in sorted(folder.glob("model*.safetensors")):
        with safe_open(path, "numpy") as file:
            shapes |= {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    return shapes


def is_quantised(folder: Path) -> bool:
    config = read_config(folder)
    return any(part.get("quantization_config") for part in (config, config.get("text_config") or {}))


def _text_config(folder: Path) -> dict[str, Any]:
    config = read_config(folder)
    return config.get("text_config") or config


def _download(model: str, weights: bool) -> Path:
    from huggingface_hub import snapshot_download

    patterns = [*_FILES, "model*.safetensors"] if weights else _FILES
    with suppress(OSError, ValueError):
        cached = Path(snapshot_download(model, allow_patterns=patterns, local_files_only=True))
        if not _missing_file(cached, weights):
            log.debug("Using the cached %s in %s", model, cached)
            return cached
    log.info("Downloading %s", model)
    try:
        return Path(snapshot_download(model, allow_patterns=patterns))
    except Exception as error:  # The hub's errors share no base class with those of its HTTP client.
        parent = user_path(model).parent
        if "/" in model and parent.is_dir():
            there = abbreviate(sorted(path.name for path in parent.iterdir() if path.is_dir()), 8) or "no folder"
            raise InputError(
                f"model={model} is not a folder, and not on the hub; correct the path, as {parent} holds {there}"
            ) from None
        raise InputError(
            f"model={model} is no folder, and could not be downloaded ({type(error).__name__}); "
            "check the name and the network, and for a gated model set HF_TOKEN"
        ) from None


def _missing_file(folder: Path, weights: bool) -> str | None:
    index = folder / "model.safetensors.index.json"
    shards = set(_read_json(index).get("weight_map", {}).values()) if index.exists() else {"model.safetensors"}
    tokenizer = "tokenizer.model" if (folder / "tokenizer.model").exists() else "tokenizer.json"
    needed = ["config.json", "tokenizer_config.json", tokenizer, *sorted(shards if weights else [])]
    return next((name for name in needed if not (folder / name).exists()), None)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError):
        raise InputError(f"{path} is not a JSON object; restore it") from None
