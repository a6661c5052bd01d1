"""Keeping an open pass in the host's memory, so that a GPU's memory does not limit the length of a path.

Such a pass has its layers' inputs, its keys and values, and their gradients on the host. One layer's visit the device
at a time. All copies are queued on the computation's stream, and the host never reads them, so nothing waits for one.
"""

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks


def host_buffer(like: Tensor) -> Tensor:
    """Return room for a tensor on the host."""
    return torch.empty_like(like, device="cpu", pin_memory=like.is_cuda)


def to_host(tensor: Tensor) -> Tensor:
    return host_buffer(tensor).copy_(tensor.detach(), non_blocking=True)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.to(device, non_blocking=True, copy=True)


def saving_on_host() -> saved_tensors_hooks:
    """Return a context in which all that is saved for the backward run goes to the host.

    Under activation checkpointing, that is each layer's input.
    """
    return saved_tensors_hooks(lambda tensor: (to_host(tensor), tensor.device), lambda saved: to_device(*saved))
