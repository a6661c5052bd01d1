"""What is left of an emulator or a virtual machine: a folder with a log of events, a disk, and switches for faults."""

import json
import os
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

SIZE = (32, 20)


def _chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


PNG = (
    b"\x89PNG\r\n\x1a\n"
    + _chunk(b"IHDR", struct.pack(">IIBBBBB", *SIZE, 8, 2, 0, 0, 0))
    + _chunk(b"IDAT", zlib.compress((b"\0" + b"\x20\x80\xc0" * SIZE[0]) * SIZE[1]))
    + _chunk(b"IEND", b"")
)


class Machine:
    def __init__(self, folder=None):
        self.folder = Path(folder or os.environ["MACHINE"])
        self.disk = self.folder / "disk"

    def boot(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.disk.mkdir(parents=True)
        self.switch("running")

    def stop(self):
        (self.folder / "running").unlink(missing_ok=True)

    def switch(self, name):
        (self.folder / name).touch()

    def has(self, name):
        return (self.folder / name).exists()

    def log(self, *event):
        with (self.folder / "events").open("a") as file:
            print(json.dumps(event), file=file)

    def events(self):
        lines = (self.folder / "events").read_text().splitlines() if self.has("events") else []
        return [tuple(json.loads(line)) for line in lines]

    def typed(self):
        keys = (event[1] if event[0] == "write" else "<" * (event[1:] == ("shift", ",")) for event in self.events())
        return "".join(keys)

    def environment(self):
        guest = os.pathsep.join([str(Path(__file__).with_name("guest")), str(Path(__file__).parents[3])])
        return {"PYTHONPATH": guest, "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}

    def run(self, code):
        """As the guest server of OSWorld and MyPCBench does."""
        command = [sys.executable, "-S", "-c", f"import pyautogui; import time; {code}"]
        done = subprocess.run(command, env=os.environ | self.environment(), capture_output=True, text=True)
        return {"output": done.stdout, "error": done.stderr, "returncode": done.returncode}

    def screenshot(self):
        return PNG if self.has("running") else None
