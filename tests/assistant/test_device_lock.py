import subprocess
import sys

import pytest

from clawtree.assistant import device_lock
from clawtree.assistant.device_lock import Busy, holding

HOLD = """import pathlib, sys
from clawtree.assistant import device_lock
device_lock.FOLDER = pathlib.Path(sys.argv[1])
with device_lock.holding("android", "serial-1"):
    print(flush=True)
    input()"""


def test_a_phone_is_one_processs_until_that_dies(tmp_path, monkeypatch):
    monkeypatch.setattr(device_lock, "FOLDER", tmp_path)
    with subprocess.Popen(
        [sys.executable, "-c", HOLD, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        for address in ("serial-1", None):
            with pytest.raises(Busy), holding("android", address):
                pass
        with holding("android", "serial-2"), holding("ios", None):
            other.kill()
    with holding("android", None), pytest.raises(Busy), holding("android", "serial-1"):
        pass
