"""The user's own port, which stays the same while the proxy replica behind it is replaced."""

import asyncio
import logging
import socket
import threading
from typing import Self

from clawtree.actors.sandbox.relay import Relay
from clawtree.core.errors import InputError
from clawtree.core.open_files import allow_open_files
from clawtree.proxy.server.admin import Replica

MAX_CONNECTIONS = 8192
POLL_S = 0.1

log = logging.getLogger(__name__)


class PublicPort:
    """A relay from a bound socket to `replica`, in a thread of its own. It listens within `with`."""

    def __init__(self, listener: socket.socket, replica: Replica, max_connections: int = MAX_CONNECTIONS) -> None:
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.replica = replica
        """The target of new connections. Setting another ends the present ones."""
        self._listener = listener
        self._max_connections = max_connections
        self._is_closed = False
        self._thread = threading.Thread(target=lambda: asyncio.run(self._relay()), name="public-port", daemon=True)

    def __enter__(self) -> Self:
        allow_open_files()
        try:
            self._listener.listen(self._max_connections)
        except OSError as error:
            raise InputError(f"{self.url} cannot be opened ({error.strerror}); give another host or port") from None
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closed = True
        self._thread.join()

    async def _relay(self) -> None:
        while not self._is_closed:
            target = self.replica
            log.debug("Relaying to the proxy replica %s", target)
            async with Relay(self._listener.dup(), target, self._max_connections):
                while not self._is_closed and self.replica == target:
                    await asyncio.sleep(POLL_S)
