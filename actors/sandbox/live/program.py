"""The program of a container's process 1, as a folder to mount."""

import functools
import marshal
import sys
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path, PurePosixPath

from clawtree.actors.sandbox.network import plug
from clawtree.core.sandboxing import File, Files

_PACKAGE = "clawtree/actors/sandbox"
_UNCHECKED_HASH = (1).to_bytes(4, "little")
_START = """import sys

sys.path.append(__file__.rpartition("/")[0])
from clawtree.actors.sandbox.live.inside.init import main

main()
"""


@functools.cache
def init_files() -> Files:
    modules = {f"live/inside/{path.name}": path for path in Path(__file__).with_name("inside").glob("*.py")}
    modules["network/plug.py"] = Path(plug.__file__)
    files = {"start.py": File(_START.encode())}
    for name, path in modules.items():
        inside = PurePosixPath(_PACKAGE, name)
        source = path.read_bytes()
        files[str(inside)] = File(source)
        compiled = inside.parent / "__pycache__" / f"{inside.stem}.{sys.implementation.cache_tag}.pyc"
        files[str(compiled)] = File(_bytecode(source, name))
    return files


def init_arguments(channel: int | str, folder: str) -> list[str]:
    """Return Python's arguments for process 1, given a SEQPACKET socket's descriptor or path, and `init_files`."""
    return ["-I", "-S", "-X", "utf8", f"{folder}/start.py", str(channel)]


def _bytecode(source: bytes, name: str) -> bytes:
    """Return a module's compiled file (PEP 552). It saves each start the compiling, if the Pythons are one version."""
    code = compile(source, name, "exec", dont_inherit=True)
    return MAGIC_NUMBER + _UNCHECKED_HASH + source_hash(source) + marshal.dumps(code)
