"""A network's trained weights on disk: a Hugging Face model, a peft adapter, or a critic."""

import copy
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from clawtree.core.errors import require
from clawtree.core.storage.disk import read_text
from clawtree.trainer.model.loading import load_model
from clawtree.trainer.model.lora import merged_weights, stored_name
from clawtree.trainer.model.policy import PolicyModel
from clawtree.trainer.model.ranks import Ranks, local, whole
from clawtree.trainer.model.tensor_files import Shard, TensorFiles, Tensors, open_tensors
from clawtree.trainer.model.vision_encoder import frozen_tensors
from clawtree.trainer.transformers_internals import to_file_layout

_TEXT_MODEL = re.compile(r"^(base_model\.model\.|)model\.")
_LOADS_FUSED_EXPERTS = ("qwen3_moe",)
"""The families whose files have one matrix per expert, and which vLLM also loads as transformers holds them."""
_PROCESSOR_FILES = ("*processor_config.json", "chat_template.json")


def model_files(model: Any, source: Path, folder: str = "model") -> TensorFiles:
    """Return the weights of a Hugging Face model, with the source's vision encoder so that the model is whole.

    It has one matrix per expert, as published ones do, where the model fuses them.
    """
    stored = model.state_dict().keys()
    frozen = dict(frozen_tensors(source))
    own = {name: tensor for name, tensor in [*model.named_parameters(), *model.named_buffers()] if name in stored}
    convert_text = _as_in_files(model, source) if frozen else partial(to_file_layout, model)

    def convert(tensors: Tensors) -> Tensors:
        text = convert_text({name: each for name, each in tensors.items() if name not in frozen})
        return text | {name: each for name, each in tensors.items() if name in frozen}

    return TensorFiles(f"{folder}/model", {name: Shard(each) for name, each in (own | frozen).items()}, convert)


def published_weights(network: PolicyModel, source: Path) -> Iterator[tuple[str, Tensor]]:
    """Yield the whole model as vLLM loads it, in the computation's precision, with any adapters added in.

    That is as the source's files have it, with any vision encoder, except that a layer's experts may stay fused.
    """
    as_in_source = _as_in_files(network.model, source)
    keeps_fused = network.model.config.model_type in _LOADS_FUSED_EXPERTS
    for name, weight in merged_weights(network.model, getattr(torch, network.placement.dtype)):
        if keeps_fused and ".experts." in name:
            yield name, weight
        else:
            yield from as_in_source({name: weight}).items()
    yield from ((name, tensor.to(network.placement.device)) for name, tensor in frozen_tensors(source))


def published_adapter(network: PolicyModel, source: Path) -> Iterator[tuple[str, Tensor]]:
    """Yield the adapter's tensors, under the names by which a server of `source` loads them."""
    rename = _renaming(network.model, source)
    for name, weight in network.trained().items():
        yield rename(stored_name(name)), whole(weight)


def write_configs(model: Any, folder: Path, source: Path) -> None:
    """Write the JSON files beside a model's weights. An image processor is set not to split images, as in training."""
    has_vision = any(frozen_tensors(source))
    if has_vision:
        config = AutoConfig.from_pretrained(source)
    else:
        config = copy.deepcopy(model.config)
        config.architectures = [type(model).__name__]
    config.dtype = "float32"
    config.get_text_config().dtype = "float32"
    config.save_pretrained(folder)
    with suppress(OSError, ValueError):  # A model need not have one.
        GenerationConfig.from_pretrained(source).save_pretrained(folder)
    if has_vision:
        for path in (path for pattern in _PROCESSOR_FILES for path in source.glob(pattern)):
            whole_images = re.sub(r'("do_image_splitting":\s*)true', r"\1false", read_text(path))
            (folder / path.name).write_text(whole_images, encoding="utf-8")


def _as_in_files(model: Any, source: Path) -> Callable[[Tensors], Tensors]:
    """Return a function that gives a model's tensors the names and shapes that the source's files have.

    Qwen3-VL-MoE's files hold their experts transposed. vLLM counts on that, and transformers does not restore it.
    """
    rename = _renaming(model, source)
    with open_tensors(source, "model") as stored:
        shapes = {name: tuple(each.get_shape()) for name, each in stored.items()}

    def convert(tensors: Tensors) -> Tensors:
        found = {rename(name): each for name, each in to_file_layout(model, tensors).items()}
        return found | {
            name: each.mT.contiguous()
            for name, each in found.items()
            if each.dim() == 3 and each.shape != shapes.get(name) == each.mT.shape
        }

    return convert


def _renaming(model: Any, source: Path) -> Callable[[str], str]:
    """Return a function from a tensor's name in the model to its name in the source's files.

    A model that was loaded as the text part of a larger one calls itself `model.`, and the files do not.
    """
    with open_tensors(source, "model") as stored:
        inner = [name for name in stored if "language_model." in name and "embed_tokens." in name]
    if hasattr(model.config, "vision_config") or not inner:
        return str
    return partial(_TEXT_MODEL.sub, rf"\g<1>{inner[0].partition('embed_tokens.')[0]}")


def adapter_json(network: PolicyModel, base: str | None = None) -> str:
    """Return the text of peft's adapter_config.json."""
    (config,) = network.model.peft_config.values()
    # Whole paths: peft shortens them, and would then take them for fused experts too.
    paths = sorted({name.partition(".lora_")[0] for name in network.trained()})
    return json.dumps(
        config.to_dict() | {"base_model_name_or_path": base, "target_modules": paths}, indent=2, default=sorted
    )


def adapter_files(network: PolicyModel) -> TensorFiles:
    """Return an adapter's weights as one file, since peft reads no shards."""
    shards = {stored_name(name): Shard(weight) for name, weight in network.trained().items()}
    return TensorFiles("adapter/adapter_model", shards, one_file=True)


def load_adapter(network: PolicyModel, folder: Path) -> None:
    _load_trained(network, folder, "adapter_model", stored_name)


def merge_adapter(adapter: Path, base: Path, folder: Path) -> None:
    """Write the base model with the adapter added in, in float32."""
    adapted: Any = PeftModel.from_pretrained(load_model(base, "float32", "cpu"), adapter, torch_device="cpu")
    merged = adapted.merge_and_unload()
    if failure := model_files(merged, base, folder.name).write(folder.parent, Ranks()):
        raise failure
    write_configs(merged, folder, base)
    AutoTokenizer.from_pretrained(adapter).save_pretrained(folder)


def critic_files(network: PolicyModel) -> TensorFiles:
    return TensorFiles("critic/critic", {name: Shard(weight) for name, weight in network.trained().items()})


def load_critic(network: PolicyModel, folder: Path) -> None:
    _load_trained(network, folder, "critic", str)


def _load_trained(network: PolicyModel, folder: Path, stem: str, key_of: Callable[[str], str]) -> None:
    with open_tensors(folder, stem) as stored:
        for name, weight in network.trained().items():
            fits = key_of(name) in stored and stored[key_of(name)].get_shape() == list(weight.shape)
            require(fits, f"{folder} has no {name} of the right shape; resume with the settings that made it")
            network.placement.ranks.fill(local(weight), stored[key_of(name)], len(weight))
