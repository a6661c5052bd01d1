"""A stand-in for NCCL alone, on a CPU. Clawtree's calls reach it through NCCL's C signatures, and vLLM's own
weight-transfer engine runs on the other side. The unique id is the name of a socket."""

import ctypes
import secrets
import socket
import struct
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_void_p
from types import SimpleNamespace

import torch
from clawtree_vllm_worker import Extension as RealExtension

VERSION = 22907
WIDTHS = {7: 4, 9: 2}


def library():
    """The learner's side. `damage` changes the bytes on their way."""
    from clawtree.actors.learner.weight_sync.nccl import UniqueId

    own = SimpleNamespace(listener=None, peers=[], groups=0, damage=lambda data: data)

    def unique_id(address):
        name = secrets.token_hex(16).encode()
        own.listener = socket.create_server(b"\0" + name, family=socket.AF_UNIX)
        ctypes.memmove(address, name, len(name))
        return 0

    def join(group, size, identity, rank):
        assert rank == 0 and b"\0" + bytes(identity).rstrip(b"\0") == own.listener.getsockname()
        own.peers = [own.listener.accept()[0] for _ in range(size - 1)]
        places = sorted(struct.unpack("ii", peer.recv(8)) for peer in own.peers)
        own.groups = group[0] = own.groups + 1
        return int(places != [(place, size) for place in range(1, size)])

    def collective(kind):
        def call(source, target, count, dtype, operation_or_root, group, stream):
            data = ctypes.string_at(source, count * WIDTHS[dtype])
            try:
                for peer in own.peers:
                    peer.sendall(kind + struct.pack("q", len(data)) + own.damage(data))
            except OSError:
                return 6
            return int(operation_or_root != 0 or group != own.groups)

        return CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p)(call)

    def abort(group):
        for each in [own.listener, *own.peers]:
            each.close()
        return 0

    own.ncclGetVersion = CFUNCTYPE(c_int, POINTER(c_int))(lambda number: number.__setitem__(0, VERSION) or 0)
    own.ncclGetUniqueId = CFUNCTYPE(c_int, c_void_p)(unique_id)
    own.ncclCommInitRank = CFUNCTYPE(c_int, POINTER(c_void_p), c_int, UniqueId, c_int)(join)
    own.ncclAllReduce, own.ncclBroadcast = collective(b"r"), collective(b"b")
    own.ncclCommAbort = CFUNCTYPE(c_int, c_void_p)(abort)
    own.ncclGetErrorString = lambda result: c_char_p(b"remote process exited").value
    return own


class Communicator:
    def __init__(self, unique_id, rank, size, device):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(b"\0" + unique_id.rstrip(b"\0"))
        self._socket.sendall(struct.pack("ii", rank, size))
        self._receive(b"r", torch.zeros(1))

    def broadcast(self, tensor, src, stream):
        self._receive(b"b", tensor)

    def destroy(self):
        self._socket.close()

    def _receive(self, kind, tensor):
        assert self._socket.recv(9, socket.MSG_WAITALL) == kind + struct.pack("q", tensor.nbytes)
        ctypes.memmove(tensor.data_ptr(), self._socket.recv(tensor.nbytes, socket.MSG_WAITALL), tensor.nbytes)


class Extension(RealExtension):
    def clawtree_nccl(self):
        from vllm.distributed.weight_transfer import nccl_common

        nccl_common.uid_init_process_group = Communicator
        torch.accelerator.current_device_index = torch.cuda.current_stream = lambda: 0
        return {"version": VERSION}
