"""FSDP2 for a model that no rank ever holds whole: it is built empty, divided, and then read in rows."""

from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from transformers import AutoConfig
from transformers.utils import logging as transformers_logging

from clawtree.core.errors import require
from clawtree.trainer.model.loading import model_class, without_vision_encoder
from clawtree.trainer.model.lora import base_name
from clawtree.trainer.model.ranks import Ranks, local
from clawtree.trainer.model.tensor_files import open_tensors
from clawtree.trainer.transformers_internals import is_decoder_layer, shard_and_load


def empty_model(source: str | Path, dtype: str) -> Any:
    """Build a model whose parameters take no memory. Its buffers are real."""
    config = AutoConfig.from_pretrained(source)
    with init_empty_weights():
        model = model_class(config).from_config(config, dtype=getattr(torch, dtype))
    model.tie_weights()
    return without_vision_encoder(model).eval()


def shard(root: nn.Module, ranks: Ranks, device: str, dtype: str) -> DeviceMesh:
    """Divide an empty model among the ranks, and allocate this rank's shards.

    Each layer is gathered for its own computation, in `dtype`. Gradients are summed over ranks, in float32.
    """
    mesh = init_device_mesh(device, (ranks.size,))
    precision = MixedPrecisionPolicy(getattr(torch, dtype), torch.float32, cast_forward_inputs=False)
    for module in [*filter(is_decoder_layer, root.modules()), root]:
        sharded = fully_shard(module, mesh=mesh, reshard_after_forward=True, mp_policy=precision)
        sharded.set_gradient_divide_factor(1)
        sharded.set_force_sum_reduction_for_comms(True)
    buffers = dict(root.named_buffers())
    root.to_empty(device=device)
    for name, buffer in buffers.items():
        root.get_buffer(name).copy_(buffer)
    return mesh


@torch.no_grad()
def load_shards(model: nn.Module, source: str | Path, dtype: str, mesh: DeviceMesh, new: set[str]) -> None:
    """Fill this rank's rows of every tensor but the `new` ones."""
    stored = _read_shards(Path(source), dtype, mesh)
    for name, buffer in model.named_buffers():
        if name in stored:
            buffer.copy_(stored[name])
    for name, parameter in model.named_parameters():
        if name not in new:
            require(
                base_name(name) in stored, f"{source} has no weight {base_name(name)} of the right shape; restore it"
            )
            local(parameter).copy_(stored.pop(base_name(name)))


def _read_shards(source: Path, dtype: str, mesh: DeviceMesh) -> dict[str, Tensor]:
    """Read this rank's rows through transformers, which knows how the files' layout differs from the model's."""
    transformers_logging.disable_progress_bar()
    model = empty_model(source, dtype)
    with open_tensors(source, "model") as slices:
        shard_and_load(model, mesh, slices, getattr(torch, dtype))
    stored = {name: local(tensor) for name, tensor in model.state_dict().items() if not tensor.is_meta}
    ranks = Ranks(mesh.get_local_rank(), mesh.size())
    for name, parameter in model.named_parameters():
        if name in stored and not isinstance(parameter, DTensor):
            stored[name] = stored[name][ranks.own_rows(len(parameter))]
    return stored
