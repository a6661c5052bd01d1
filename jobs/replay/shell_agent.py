"""A shell on a terminal that is carried over a loopback port: PORT LINES COLUMNS, with a token on standard input.

It runs in the sandbox on the system's Python, and knows nothing of Clawtree.
"""

from __future__ import annotations

import fcntl
import os
import pty
import select
import shutil
import socket
import struct
import sys
import termios
from contextlib import suppress

CHUNK = 1 << 16


def run_in_terminal(shell: str, link: socket.socket, lines: int, columns: int) -> int:
    """Run the shell on a pseudo-terminal, and return its exit code."""
    pid, terminal = pty.fork()
    if not pid:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
        os.execv(shell, [shell, "-i"])
    with suppress(OSError):  # Reading fails once the shell has gone.
        while True:
            ready = select.select([terminal, link.fileno()], [], [], 0.2)[0]
            if terminal in ready:
                link.sendall(os.read(terminal, CHUNK))
            elif os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):  # A background job holds the terminal.
                break
            if link.fileno() in ready:
                keys = link.recv(CHUNK)
                if not keys:
                    break
                os.write(terminal, keys)
    os.close(terminal)
    status = os.waitpid(pid, 0)[1]
    return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 1


def main() -> None:
    port, lines, columns = map(int, sys.argv[1:])
    shell = shutil.which("bash") or "/bin/sh"
    link = socket.create_connection(("127.0.0.1", port))
    link.sendall(sys.stdin.buffer.read())
    code = run_in_terminal(shell, link, lines, columns)
    # The way out closes with this process, so it waits until the other side has read all, and has hung up.
    with suppress(OSError):
        link.shutdown(socket.SHUT_WR)
        while link.recv(CHUNK):
            pass
    sys.exit(code)


if __name__ == "__main__":
    main()
