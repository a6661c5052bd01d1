"""`heartbeat.json`, from which any machine that sees a run's folder can tell whether the run is live.

The driver touches the file while it runs, and writes down how it ended. A driver that was killed leaves a file that
says `live` and has grown old. The run's lock cannot tell this, since a reader that tried it could shut out a resume.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from clawtree.core.errors import InputError
from clawtree.core.storage.disk import write_atomically

FILE = "heartbeat.json"
VERSION = 1
EVERY_S = 5
DEAD_AFTER_S = 60
_MAX_DETAIL_CHARS = 1000

State = Literal["live", "finished", "stopped", "failed", "dead"]


class Liveness(NamedTuple):
    """A run's state, the time of its last sign of life, and the error with which it failed."""

    state: State
    time: float
    detail: str = ""


@contextmanager
def beating(run_dir: Path) -> Iterator[None]:
    """Mark a run as live until the context ends, and then record how it ended. The run never depends on this."""
    path = run_dir / FILE
    before = read_liveness(run_dir)
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(EVERY_S):
            with suppress(OSError):
                path.touch()

    _write(path, "live")
    threading.Thread(target=beat, name="heartbeat", daemon=True).start()
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) and before and before.state == "finished":  # It refused to run again.
            _write(path, "finished")
        else:
            _write(path, "failed", str(error) or repr(error))
        raise
    except BaseException:
        _write(path, "stopped")
        raise
    else:
        _write(path, "finished")
    finally:
        ended.set()


def read_liveness(run_dir: Path) -> Liveness | None:
    """Return a run's state, or `None` if it has recorded none, as a run from a mirror or an older release."""
    path = run_dir / FILE
    try:
        stored = json.loads(path.read_bytes())
        found = Liveness(stored["state"], path.stat().st_mtime, stored["detail"])
    except (OSError, ValueError, TypeError, KeyError):
        return None
    is_silent = found.state == "live" and time.time() - found.time > DEAD_AFTER_S
    return found._replace(state="dead") if is_silent else found


def _write(path: Path, state: State, detail: str = "") -> None:
    with suppress(OSError):
        write_atomically(path, json.dumps({"version": VERSION, "state": state, "detail": detail[:_MAX_DETAIL_CHARS]}))
