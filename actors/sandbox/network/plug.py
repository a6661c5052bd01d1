"""Giving a network namespace its device. This uses only Python's standard library, since containers run it too.

The device is a TUN: what is sent to it comes out of a descriptor, which the router holds. As a program, this enters
the namespace of another process, which needs no privilege from the user who made that namespace.
"""

import array
import ctypes
import errno
import fcntl
import os
import socket
import struct
import sys

DEVICE = b"eth0"
MTU = 65520
"""Large packets keep the router's work per byte small."""
LISTENER_PORT = 8378
"""The port within the namespace on which the router accepts the connections that it turns around."""

_TUNSETIFF = 0x400454CA
_TUN_WITHOUT_HEADER = 0x1001
_SIOCADDRT = 0x890B
_SIOCSIFFLAGS = 0x8914
_SIOCSIFADDR = 0x8916
_SIOCSIFMTU = 0x8922
_NS_GET_USERNS = 0xB701
_UP = 1


def open_device(address: str, address_v6: str) -> "list[int]":
    """Make the device in this process's namespace, with the default routes. Return it and the router's listener."""
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", DEVICE, _TUN_WITHOUT_HEADER))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        own = socket.inet_aton(address)
        fcntl.ioctl(control, _SIOCSIFMTU, struct.pack("16si20x", DEVICE, MTU))
        fcntl.ioctl(control, _SIOCSIFADDR, struct.pack("16sH2x4s16x", DEVICE, socket.AF_INET, own))
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", DEVICE, _UP))
        name = ctypes.create_string_buffer(DEVICE)
        anywhere = struct.pack("H14x", socket.AF_INET)
        route = struct.pack("L16s16x16sHhLPhP32x", 0, anywhere, anywhere, _UP, 0, 0, 0, 0, ctypes.addressof(name))
        fcntl.ioctl(control, _SIOCADDRT, route)
    try:
        _add_ipv6(address_v6)
        listener = socket.create_server(("::", LISTENER_PORT), family=socket.AF_INET6, dualstack_ipv6=True)
    except OSError:  # IPv6 is off.
        listener = socket.create_server(("0.0.0.0", LISTENER_PORT))
    return [device, listener.detach()]


def _add_ipv6(address: str) -> None:
    index = socket.if_nametoindex(DEVICE.decode())
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, _SIOCSIFADDR, struct.pack("16sIi", socket.inet_pton(socket.AF_INET6, address), 128, index))
        fcntl.ioctl(control, _SIOCADDRT, struct.pack("48xIHHILIi", 0, 0, 0, 1, 0, _UP, index))


def _enter(pid: str) -> None:
    """Enter a process's network namespace, by way of the user namespace that owns it."""
    setns = ctypes.CDLL(None, use_errno=True).setns
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    if os.path.samestat(os.fstat(network), os.stat("/proc/self/ns/net")):
        raise OSError(errno.EINVAL, "the process has no network namespace of its own")
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    namespaces = [network] if os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")) else [owner, network]
    for namespace in namespaces:
        if setns(namespace, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def main() -> None:
    pid, address, address_v6 = sys.argv[1:]
    channel = socket.socket(fileno=0)
    try:
        _enter(pid)
        descriptors = array.array("i", open_device(address, address_v6))
    except OSError as error:
        channel.send(str(error).encode())
    else:
        channel.sendmsg([b"ready"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])


if __name__ == "__main__":
    main()
