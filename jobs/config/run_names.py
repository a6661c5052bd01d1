"""Reading `RUN@STEP`."""

import os

from clawtree.core.storage.disk import user_path


def split_step(name: str | os.PathLike[str]) -> tuple[str, str]:
    """Return the path and the step of `PATH@STEP`. The step is empty without one, or if the whole is a path."""
    path, mark, step = os.fspath(name).rpartition("@")
    if not mark or "/" in step or user_path(name).exists():
        return os.fspath(name), ""
    return path, step
