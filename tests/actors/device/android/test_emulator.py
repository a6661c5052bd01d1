"""With a real Docker engine, adb and adbd. The image holds adbd and a few shell scripts in place of an emulator."""

import json
import os
import re
import socket
import struct
import subprocess
import sys
from contextlib import closing
from io import BytesIO
from pathlib import Path

import docker
import psutil
import pytest

from clawtree.actors.device.android import emulator
from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.actors.sandbox.docker.archives import pack
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import File
from tests.support import adb
from tests.support import docker as engines
from tests.support.commands import alive, wait_until
from tests.support.paths import ROOT
from tests.support.phones.model import Phone

IMAGE = "clawtree-test-emulator:1"
SCRIPTS = {
    "emulator": 'test -c /dev/kvm && test -n "$ADBKEY" && ADBD_PORT=5555 LD_LIBRARY_PATH=/adb exec /adb/adbd',
    "getprop": "test -e /booted && echo 1; : > /booted",
    "service": "echo Service window: found",
    "input": "",
    "dumpsys": "",
    "screencap": "cat /screen.png",
}


@pytest.fixture
def engine():
    """Yields its address, and the start of a command line that runs in its network namespace."""
    with engines.running_engine() as host, socket.socket(socket.AF_UNIX) as connection:
        connection.connect(host.removeprefix("unix://"))
        pid = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        if enter := ["nsenter", f"--target={pid}", "--net"] * (os.geteuid() == 0):
            subprocess.run([*enter, "ip", "link", "set", "lo", "up"], check=True)
        yield host, enter


def build_image(api, folder):
    linked = subprocess.check_output(["ldd", adb.program("adbd")], env={"LD_LIBRARY_PATH": adb.libraries()}, text=True)
    parts = [adb.program("adbd"), *re.findall(r"=> (/\S+)", linked)]
    files = {f"root/adb/{Path(part).name}": File(Path(part).read_bytes(), executable=True) for part in parts}
    files |= {f"root/usr/bin/{name}": File(f"#!/bin/sh\n{text}\n".encode(), True) for name, text in SCRIPTS.items()}
    Phone(folder).wipe()
    with Phone(folder) as phone:
        files["root/screen.png"] = File(phone.png())
    files["Dockerfile"] = File(f'FROM {engines.IMAGE}\nCOPY root /\nCMD ["emulator"]\n'.encode())
    events = list(api.build(fileobj=BytesIO(pack(files)), custom_context=True, tag=IMAGE, rm=True, decode=True))
    assert not any("error" in event for event in events), events


@pytest.mark.slow
def test_each_start_has_a_new_container_and_all_end_with_their_owner(engine, tmp_path):
    host, enter = engine
    argv = [*adb.WITH_US, *enter, sys.executable, "-m", "tests.support.emulator_owner", IMAGE]
    variables = os.environ | {"DOCKER_HOST": host, "PYTHONPATH": str(ROOT)}
    with closing(docker.APIClient(host)) as api:
        build_image(api, tmp_path)
        with subprocess.Popen(argv, env=variables, stdout=subprocess.PIPE) as owner:
            try:
                seen, counts = json.loads(owner.stdout.readline())
                family = psutil.Process(owner.pid).children(recursive=True)
                assert family and len(engines.containers(api)) == 1
            finally:
                owner.kill()
        wait_until(lambda: not engines.containers(api) and not alive(family), 60)
    assert len({container["Id"] for container in seen}) == 4
    assert (counts["recycled"], counts["restarts"]) == (1, 1)
    assert [each["HostIp"] for each in seen[0]["NetworkSettings"]["Ports"]["5555/tcp"]] == ["127.0.0.1"]


def test_a_machine_without_kvm_is_told_so(monkeypatch, tmp_path):
    monkeypatch.setattr(emulator, "KVM", str(tmp_path / "kvm"))
    with pytest.raises(InputError, match="nested virtualisation"):
        open_source("android", DeviceSettings(emulator_image=IMAGE))
