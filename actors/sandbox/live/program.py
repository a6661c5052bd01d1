"""The program of a container's process 1, as a folder to mount."""

import functools
from pathlib import Path

from clawtree.actors.sandbox.network import plug
from clawtree.core.sandboxing import File, Files

INIT_FOLDER = "/opt/clawtree/init"
"""Where a container has `init_files`, read-only."""
_PACKAGE = "clawtree/actors/sandbox"
_START = """import sys

sys.path.append(__file__.rpartition("/")[0])
from clawtree.actors.sandbox.live.inside.init import main

main()
"""


@functools.cache
def init_files() -> Files:
    files = {"start.py": File(_START.encode()), f"{_PACKAGE}/network/plug.py": File(Path(plug.__file__).read_bytes())}
    for path in Path(__file__).with_name("inside").glob("*.py"):
        files[f"{_PACKAGE}/live/inside/{path.name}"] = File(path.read_bytes())
    return files


def init_arguments(channel: int | str, folder: str = INIT_FOLDER) -> list[str]:
    """Return Python's arguments for process 1, given the descriptor or the path of a SEQPACKET socket."""
    return ["-I", "-S", "-X", "utf8", f"{folder}/start.py", str(channel)]
