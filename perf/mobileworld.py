"""The MobileWorld client and the shipped task names against the real server, with no emulator.

`CLAWTREE_BENCHMARKS=FOLDER python -m perf.mobileworld`; tests/support/online/README.md describes the folder.
"""

import asyncio
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.sources import load_named
from clawtree.core.devices import Action, Effect
from clawtree.core.errors import Fault
from tests.support.online.copies import Copy
from tests.support.online.machine import SIZE, Machine


async def check(url: str, machine: Machine) -> None:
    served, shipped = (list(load_named(source, 0, None)) for source in (f"mobileworld:{url}", "mobileworld"))
    assert served == shipped, {task.id for task in served} ^ {task.id for task in shipped}
    print(f"The server lists the {len(shipped)} shipped tasks.")
    task = next(task.device for task in shipped if task.id == "OpenFlightModeTask")
    device = await open_source("mobileworld", DeviceSettings([url], settle_s=0)).start(0)
    assert await device.health() and await device.reset(task) == "Turn on device flight mode"
    screen = await device.observe()
    assert (screen.width, screen.height) == SIZE
    scores = [await device.score(None)]
    for action in Action("swipe", text="up"), Action("type", text="'; é"), Action("click", (5, 5)):
        assert await device.act(action) == Effect()
    scores.append(await device.score(Action("answer", text="Done.")))
    await device.reset(task)
    scores.append(await device.score(None))
    assert [outcome.score for outcome in scores] == [0, 1, 0], scores
    print("A task scores 0 at its start, 1 when done and 0 after a reset.")
    machine.stop()
    try:
        raise AssertionError(f"a dead emulator scored {await device.score(None)}")
    except Fault as fault:
        print(f"A dead emulator is a fault: {fault}")


def main() -> None:
    if not os.environ.get("CLAWTREE_BENCHMARKS"):
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        copy = Copy(Path(folder), "mobileworld")
        copy.machine.boot()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            command = [copy.python, str(listener.fileno())]
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            server = subprocess.Popen(command, cwd=copy.folder, pass_fds=[listener.fileno()])
        try:
            asyncio.run(check(url, copy.machine))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
