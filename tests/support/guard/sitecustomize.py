"""Loaded into every Python process of an end-to-end test: it stops outside connections before they are made."""

import os
import socket
import sys

_LOCAL = ("127.", "::1", "::ffff:127.", "localhost", socket.gethostname())


def _guard(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if host and not host.startswith(_LOCAL):
        with open(os.environ["OUTSIDE_CONNECTIONS"], "a") as file:
            file.write(f"{sys.argv[0]} {host}\n")
        raise OSError(f"{host} is outside this machine")


sys.addaudithook(_guard)
