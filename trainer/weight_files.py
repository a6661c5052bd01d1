"""A network's trained weights on disk: a Hugging Face model, a peft adapter, or a critic."""

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from peft import PeftModel
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoTokenizer, GenerationConfig
from transformers.core_model_loading import revert_weight_conversion

from clawtree.core.errors import require
from clawtree.trainer.lora import stored_name
from clawtree.trainer.model import load_model
from clawtree.trainer.network import Network
from clawtree.trainer.ranks import local, whole
from clawtree.trainer.tensor_files import Sharded, open_tensors, write_tensors


def save_model(network: Network, folder: Path, source: str | Path) -> None:
    """With the names that published models use: one matrix per expert, where the model holds them fused."""
    model, ranks = network.model, network.placement.ranks
    model._weight_conversions = None  # Its own names, also if it came as the text part of a larger model.
    stored = model.state_dict().keys()
    tensors = {name: Sharded(tensor) for name, tensor in [*model.named_parameters(), *model.named_buffers()]}
    tensors = {name: tensor for name, tensor in tensors.items() if name in stored}
    write_tensors(folder, "model", tensors, ranks, partial(revert_weight_conversion, model))
    if ranks.rank == 0:
        config = copy.deepcopy(model.config)
        config.architectures, config.dtype = [type(model).__name__], "float32"
        config.save_pretrained(folder)
        with suppress(OSError, ValueError):  # A model need not have one.
            GenerationConfig.from_pretrained(source).save_pretrained(folder)


def published(network: Network) -> Iterator[tuple[str, Tensor]]:
    """The trained tensors, one at a time, under the names of the files that `save_model` or `save_adapter` writes."""
    model = network.model
    model._weight_conversions = None
    for name, weight in network.trained().items():
        if hasattr(model, "peft_config"):
            yield stored_name(name), whole(weight)
        else:
            yield from revert_weight_conversion(model, {name: whole(weight)}).items()


def adapter_json(network: Network, base: str | None = None) -> str:
    (config,) = network.model.peft_config.values()
    # Whole paths: peft shortens them, and would then take them for fused experts too.
    paths = sorted({name.partition(".lora_")[0] for name in network.trained()})
    return json.dumps(
        config.to_dict() | {"base_model_name_or_path": base, "target_modules": paths}, indent=2, default=sorted
    )


def save_adapter(network: Network, folder: Path, base: str) -> None:
    """peft reads an adapter from one file only."""
    tensors = {name: weight.cpu() for name, weight in published(network)}
    if network.placement.ranks.rank == 0:
        folder.mkdir(exist_ok=True)
        (folder / "adapter_config.json").write_text(adapter_json(network, base))
        save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})


def load_adapter(network: Network, folder: Path) -> None:
    _load_trained(network, folder, "adapter_model", stored_name)


def merge_adapter(adapter: Path, base: Path, folder: Path) -> None:
    """Write the base model with the adapter added in, in float32."""
    adapted: Any = PeftModel.from_pretrained(load_model(base, "float32", "cpu"), adapter, torch_device="cpu")
    adapted.merge_and_unload().save_pretrained(folder)
    AutoTokenizer.from_pretrained(adapter).save_pretrained(folder)


def save_critic(network: Network, folder: Path) -> None:
    tensors = {name: Sharded(weight) for name, weight in network.trained().items()}
    write_tensors(folder, "critic", tensors, network.placement.ranks)


def load_critic(network: Network, folder: Path) -> None:
    _load_trained(network, folder, "critic", str)


def _load_trained(network: Network, folder: Path, stem: str, key_of: Callable[[str], str]) -> None:
    with open_tensors(folder, stem) as stored:
        for name, weight in network.trained().items():
            fits = key_of(name) in stored and stored[key_of(name)].get_shape() == list(weight.shape)
            require(fits, f"{folder} has no {name} of the right shape; resume with the settings that made it")
            network.placement.ranks.fill(local(weight), stored[key_of(name)], len(weight))
