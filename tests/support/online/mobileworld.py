"""MobileWorld's real server over a scripted adb. A tap at (5, 5) turns flight mode on."""

import subprocess
from pathlib import Path

from tests.support.online.androidworld import serve
from tests.support.online.machine import PNG, SIZE, Machine
from tests.support.online.modules import do_without

REPLIES = {"boot_completed": "1", "wm size": f"Physical size: {SIZE[0]}x{SIZE[1]}", "emu avd": "OK", "whoami": "root"}


def run(command, **options):
    """In place of every program that the server would start."""
    machine, command = Machine(), str(command)
    if "snapshot load" in command and machine.has("running"):
        machine.boot()
    if command.endswith("input tap 5 5"):
        machine.switch("disk/flying")
    if "screencap -p > " in command:
        Path(command.rpartition("> ")[2]).write_bytes(PNG)
    replies = REPLIES | {"airplane_mode_on": str(int(machine.has("disk/flying"))), "broadcast": "Broadcast completed"}
    output = next((reply for words, reply in replies.items() if words in command), "")
    return subprocess.CompletedProcess(command, int(not machine.has("running")), output, "")


def real():
    do_without("backoff imagehash psycopg2 xmltodict openai pandas fastmcp markdownify rich")
    from mobile_world.core import server

    subprocess.run = run
    server.initialize_suite_family("mobile_world")
    serve(server.app)
