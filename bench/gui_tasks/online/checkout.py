"""The user's copy of a benchmark. Its code runs in the interpreter at `.venv` in it, never in Clawtree's."""

import json
import subprocess
from pathlib import Path
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import user_path

DRIVERS = Path(__file__).with_name("drivers")
LISTING_TIMEOUT_S = 600


def checkout_at(name: str, source: str, expected_file: str) -> Path:
    """Return the folder that `source` names, after checking that the benchmark is set up there."""
    see = "(see docs/gui-benchmarks.md)"
    require(source, f"tasks={name} needs your copy of the benchmark; give tasks={name}:FOLDER {see}")
    folder = user_path(source).resolve()
    require(folder.is_dir(), f"{folder} is no folder; give tasks={name}:FOLDER, then :train or :heldout if you want")
    require((folder / expected_file).exists(), f"{folder} has no {expected_file}; set {name} up there {see}")
    interpreter(folder)
    return folder


def interpreter(checkout: Path) -> Path:
    """Return the Python of the checkout's virtual environment."""
    python = checkout / ".venv/bin/python"
    fix = "install the benchmark's requirements in a virtual environment there, or link .venv to one that has them"
    require(python.exists(), f"{python} does not exist on this machine; {fix}")
    return python


def driver_command(checkout: Path, driver: str, address: str = "", settle_s: float = 0) -> list[str]:
    """Return the command that serves one of the `drivers` in the checkout's Python."""
    scripts = DRIVERS / "serve.py", DRIVERS / f"{driver}.py"
    return [str(interpreter(checkout)), "-I", *map(str, scripts), address, str(settle_s)]


def ask_driver_for_tasks(checkout: Path, driver: str, **arguments: Any) -> list[Any]:
    """Run the driver's `tasks` method once, for facts that only the benchmark's own code knows."""
    request = json.dumps({"method": "tasks", "arguments": arguments}) + "\n"
    try:
        command = driver_command(checkout, driver)
        done = subprocess.run(
            command, input=request.encode(), capture_output=True, cwd=checkout, timeout=LISTING_TIMEOUT_S
        )
        reply: dict[str, Any] = json.loads(done.stdout) if done.stdout else {"error": last_line(done.stderr)}
    except (OSError, subprocess.TimeoutExpired) as error:
        reply = {"error": error}
    if "error" in reply:
        raise InputError(f"{checkout} cannot list its tasks ({reply['error']}); check its .venv and its set-up")
    return reply["value"]


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2] or "it printed nothing"
