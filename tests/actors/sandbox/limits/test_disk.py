"""Measuring, and when it happens. The limit itself is in the shared checks and in test_misbehaving_agents.py."""

import asyncio
import ctypes
import mmap
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from clawtree.actors.sandbox.limits import disk_watch
from clawtree.actors.sandbox.limits.disk_usage import ENDLESS, MAX_DEPTH, Space, measure
from clawtree.actors.sandbox.limits.disk_watch import DiskWatch, Footprint
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Exit

GB = 1 << 30


def test_folders_too_deep_to_walk_are_endless_and_no_descriptor_stays_open(tmp_path):
    before, deepest = len(os.listdir("/proc/self/fd")), tmp_path / ("d/" * MAX_DEPTH)
    deepest.mkdir(parents=True)
    assert measure(tmp_path).files == MAX_DEPTH
    assert measure(tmp_path, ceiling=Space(GB, 10)).files == 11
    (deepest / "d").mkdir()
    assert measure(tmp_path) == ENDLESS
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_deleted_file_that_is_only_mapped_counts_for_root_and_memory_never_does(tmp_path):
    expected = (1 << 20, 1) if os.geteuid() == 0 else (0, 0)
    libc, process = ctypes.CDLL(None), [Path("/proc/self")]
    libc.mmap.restype = ctypes.c_void_p
    before = measure(tmp_path, process)
    with open(tmp_path / "f", "w+b", 0) as file, open(os.memfd_create("f"), "wb", 0) as memory:
        file.write(bytes(1 << 20))
        memory.write(bytes(1 << 20))
        address = libc.mmap(None, 1, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        file.close()
        os.unlink(file.name)
        assert measure(tmp_path, process).beyond(before) == expected
    libc.munmap(ctypes.c_void_p(address), 1)


class Node:
    """A disk of 100 GB that counts no inodes, with commands that do nothing until they are stopped."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(os, "statvfs", self.statvfs)
        monkeypatch.setattr(disk_watch, "TICK_S", 0.005)
        self.watch, self.free, self.looks, self.held, self.measured = DiskWatch(Path(), 10_240), 50 * GB, 0, {}, []

    def statvfs(self, _):
        self.looks += 1
        return SimpleNamespace(f_frsize=1, f_blocks=100 * GB, f_bavail=self.free, f_files=0, f_favail=0)

    def start(self, name):
        stopped = asyncio.Event()

        def measure(*_):
            self.measured.append(name)
            return Space(self.held.get(name, 0))

        async def command():
            await stopped.wait()
            return Exit(137, "", "", "disk")

        return asyncio.create_task(self.watch.run(Footprint(measure, Space(), list, lambda _: stopped.set()), command))

    async def write(self, name, size):
        self.held[name], self.free = self.held.get(name, 0) + size, self.free - size
        await self.pass_ticks()

    async def pass_ticks(self):
        await asyncio.sleep(0)
        wanted = self.looks + 3
        while self.looks < wanted:
            await asyncio.sleep(0.001)


async def test_nothing_is_measured_until_a_limit_could_be_passed_and_a_full_disk_faults_the_rest(monkeypatch):
    node = Node(monkeypatch)
    async with asyncio.timeout(60):
        writer, *idle = map(node.start, range(50))
        await node.pass_ticks()
        await node.write(0, 9 * GB)
        assert not node.measured
        await node.write(0, 2 * GB)
        assert (await writer).limit == "disk"
        await node.write(1, 3 * GB)
        await node.write("another program", 35 * GB)
        assert not any(command.done() for command in idle)
        node.free = GB // 4
        ends = await asyncio.gather(*idle, return_exceptions=True)
    assert {end.boundary for end in ends} == {"node"}
    monkeypatch.setattr(disk_watch, "ROOM_TIMEOUT_S", 0.02)
    with pytest.raises(Fault, match="ran short of space"):
        await node.watch.wait_for_room()
    node.watch.close()
