"""The compiled filter, run as the kernel would run it, since no test program can call through every ABI."""

import errno
import os
import struct
import sys

import pyseccomp
import pytest

from clawtree.actors.sandbox.limits.syscall_filter import syscall_filter
from clawtree.core.errors import InputError

ABIS = {
    "x86_64": [pyseccomp.Arch.X86_64, pyseccomp.Arch.X86],
    "aarch64": [pyseccomp.Arch.AARCH64, pyseccomp.Arch.ARM],
}[os.uname().machine]
NEW_USER_NAMESPACE = 0x10000000


def error_of(in_cgroup, abi, number, first=0, second=0):
    """The call's errno under the filter, or 0 if it is allowed."""
    call = struct.pack("IIQ6Q", number, abi, 0, first, second, 0, 0, 0, 0)
    steps = list(struct.iter_unpack("HBBI", syscall_filter(in_cgroup)))
    position = 0
    value = 0
    while True:
        code, if_true, if_false, operand = steps[position]
        position += 1
        if code == 0x06:
            assert operand == pyseccomp.ALLOW or operand >> 16 == pyseccomp.ERRNO(0) >> 16
            return operand & 0xFFFF
        if code == 0x20:
            (value,) = struct.unpack_from("I", call, operand)
        elif code == 0x54:
            value &= operand
        else:
            holds = {0x15: value == operand, 0x25: value > operand, 0x35: value >= operand}[code]
            position += if_true if holds else if_false


def number_of(abi, name):
    """`resolve_syscall` gives a made-up number for the System V calls of 32-bit x86, so this goes the other way."""
    for number in range(500):
        try:
            if pyseccomp.resolve_syscall(abi, number) == name.encode():
                return number
        except ValueError:
            continue
    raise LookupError(name)


@pytest.mark.parametrize(
    ("name", "arguments", "in_cgroup", "under_watchdog"),
    [
        ("mount", (), errno.EPERM, errno.EPERM),
        ("fsopen", (), errno.EPERM, errno.EPERM),
        ("pidfd_getfd", (), errno.EPERM, errno.EPERM),
        ("process_vm_writev", (), errno.EPERM, errno.EPERM),
        ("io_uring_setup", (), errno.ENOSYS, errno.ENOSYS),
        ("fallocate", (3, 0), errno.EOPNOTSUPP, errno.EOPNOTSUPP),
        ("fallocate", (3, 3), 0, 0),
        ("ioctl", (3, 0x40305828), errno.EOPNOTSUPP, errno.EOPNOTSUPP),
        ("ioctl", (3, 0x4030582A), errno.EOPNOTSUPP, errno.EOPNOTSUPP),
        ("ioctl", (3, 0x40305839), errno.EOPNOTSUPP, errno.EOPNOTSUPP),
        ("ioctl", (3, 0x5401), 0, 0),
        ("clone3", (), 0, errno.ENOSYS),
        ("clone", (NEW_USER_NAMESPACE | 17,), 0, errno.EPERM),
        ("clone", (17,), 0, 0),
        ("unshare", (NEW_USER_NAMESPACE,), 0, errno.EPERM),
        ("semget", (), 0, errno.ENOSYS),
        ("msgget", (), 0, errno.ENOSYS),
        ("shmget", (0, 8192), 0, errno.EINVAL),
        ("shmget", (0, 8191), 0, 0),
        ("read", (), 0, 0),
    ],
)
def test_each_refusal_holds_for_64_and_32_bit_programs(name, arguments, in_cgroup, under_watchdog):
    for abi in ABIS:
        number = number_of(abi, name)
        assert error_of(True, abi, number, *arguments) == in_cgroup
        assert error_of(False, abi, number, *arguments) == under_watchdog


def test_no_other_number_or_wide_argument_leads_round_it():
    native = ABIS[0]
    assert error_of(False, native, number_of(native, "shmget"), 0, 1 << 32) == errno.EINVAL
    if native == pyseccomp.Arch.X86_64:
        assert error_of(False, pyseccomp.Arch.X86, number_of(pyseccomp.Arch.X86, "ipc"), 23) == errno.ENOSYS
        for x32_number in (514, 540, 0x40000000 | 165):
            assert error_of(True, native, x32_number) == errno.ENOSYS


def test_a_library_that_cannot_be_loaded_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyseccomp", None)
    with pytest.raises(InputError, match=r"needs libseccomp.*install"):
        syscall_filter.__wrapped__()
