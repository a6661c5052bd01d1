"""Clawtree's own checker programs, for formats whose tasks bring none that runs by itself."""

import functools
from pathlib import Path

from clawtree.core.sandboxing import File

GRADER_FOLDER = "/opt/grader"


@functools.cache
def grader(name: str) -> File:
    """Return one of the programs beside this module. Its text goes into task digests, so it must not be edited."""
    return File(Path(__file__).with_name(name).read_bytes())
