"""Opening a port of the user's choice."""

import socket

from clawtree.core.errors import InputError


def bind(host: str, port: int, advice: str = "give another host or port") -> socket.socket:
    """Return a socket that is bound to the address, and does not listen yet."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"{host}:{port} cannot be opened ({error.strerror}); {advice}") from None
    return listener
