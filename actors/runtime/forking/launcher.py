"""What the raylet runs to start a worker: `launcher.py SOCKET COMMAND...`, where COMMAND is Ray's own.

It has a fork server start the worker, and ends. If none does, it becomes COMMAND. It runs without site-packages.
"""

import json
import os
import signal
import socket
import sys

STARTED = b"started"
"""The answer of the new worker. Any other answer is the socket of the server to ask instead."""
TIMEOUT_S = 240
"""How long a server may take over its imports."""


def _ask(address: bytes, request: bytes) -> bytes:
    """Return a server's answer, which is empty if it declines, has died or is frozen."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT_S)
            connection.connect(address)
            connection.sendall(request + b"\n")
            return connection.recv(4096)
    except OSError:
        return b""


def main() -> None:
    command = sys.argv[2:]
    request = {
        "pid": os.getpid(),
        "command": command,
        "env": dict(os.environ),
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    }
    answer = os.fsencode(sys.argv[1])
    while answer and answer != STARTED:
        answer = _ask(answer, json.dumps(request).encode())
    if not answer:
        os.execv(command[0], command)


if __name__ == "__main__":
    main()
