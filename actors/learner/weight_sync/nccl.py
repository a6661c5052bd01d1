"""The learner's end of an NCCL group with vLLM's workers.

vLLM lives in another environment, so this speaks to the NCCL library itself, as vLLM's protocol for foreign
trainers asks: a shared unique id, one warm-up all-reduce, and then a broadcast per tensor.
"""

import ctypes
import threading
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor

from clawtree.core.errors import Fault

_TYPES = {torch.float32: 7, torch.bfloat16: 9}
_SUM = 0
_POLL_S = 0.001


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


def load_library() -> Any:
    """Return the NCCL library that PyTorch has loaded already."""
    library = ctypes.CDLL("libnccl.so.2")
    library.ncclGetErrorString.restype = ctypes.c_char_p
    return library


def version() -> int:
    """Return NCCL's version number, or 0 if the library is missing."""
    number = ctypes.c_int()
    with suppress(OSError):
        load_library().ncclGetVersion(ctypes.byref(number))
    return number.value


class Broadcaster:
    """Rank 0 of one group. `join` and `send` block until the others take part, or another thread calls `abort`."""

    def __init__(self, device: str) -> None:
        self._library = load_library()
        self._device = device
        # A stream of its own, so that a broadcast which no one receives holds up no training.
        self._stream = torch.cuda.Stream() if device == "cuda" else None
        self._group = ctypes.c_void_p()
        self._aborted = threading.Event()
        self._id = UniqueId()
        self._call("ncclGetUniqueId", ctypes.byref(self._id))
        self.unique_id = bytes(self._id)

    def join(self, size: int) -> None:
        with self._on_stream():
            zero = torch.zeros(1, device=self._device)
            self._call("ncclCommInitRank", ctypes.byref(self._group), size, self._id, 0)
            self._collective("ncclAllReduce", zero, _SUM)
            self._wait()

    def send(self, tensors: Iterable[Tensor]) -> None:
        """Broadcast tensors, which must be contiguous and already computed."""
        with self._on_stream():
            for tensor in tensors:
                self._collective("ncclBroadcast", tensor, 0)
            self._wait()

    def abort(self) -> None:
        self._aborted.set()
        if self._group:
            self._library.ncclCommAbort(self._group)

    def _on_stream(self) -> Any:
        return torch.cuda.stream(self._stream) if self._stream else nullcontext()

    def _collective(self, name: str, tensor: Tensor, operation_or_root: int) -> None:
        data = ctypes.c_void_p(tensor.data_ptr())
        count = ctypes.c_size_t(tensor.numel())
        stream = ctypes.c_void_p(self._stream.cuda_stream if self._stream else 0)
        self._call(name, data, data, count, _TYPES[tensor.dtype], operation_or_root, self._group, stream)

    def _call(self, name: str, *arguments: object) -> None:
        if self._aborted.is_set():
            raise Fault("engine", "the NCCL group was given up")
        result = getattr(self._library, name)(*arguments)
        if result:
            raise Fault("engine", f"{name} failed: {self._library.ncclGetErrorString(result).decode()}")

    def _wait(self) -> None:
        while self._stream and not self._stream.query():
            if self._aborted.wait(_POLL_S):
                raise Fault("engine", "the NCCL group was given up")
