"""Requests to an actor over one socket, which costs far less CPU than a Ray call each.

The client makes one Ray call, which has the actor connect back and lasts as long as the connection. So the actor opens
no port, and its death is still noticed and named by Ray.

After the secret, each frame is a request's number and its content:

    client -> actor   [7, REQUEST]                         answer this
    client -> actor   [7, None]                            cancel it
    actor -> client   [7, [None, ANSWER]]                  the answer
    actor -> client   [7, ["Fault", ["engine", "why"]]]    an error of `core.errors`, with its arguments
"""

import asyncio
import itertools
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgpack

from clawtree.core import errors
from clawtree.core.errors import ClawtreeError, Fault

CONNECT_TIMEOUT_S = 60
DIAGNOSIS_TIMEOUT_S = 60
"""How long Ray has to say why a connection ended."""
SECRET_BYTES = 32
Invite = Callable[[str, int, bytes], Awaitable[None]]
"""A function that makes the actor run `answer_requests` with this host, port and secret."""

log = logging.getLogger(__name__)


class Channel:
    """The client's end of a channel. When a connection ends, its requests fail, and the next opens another.

    `boundary` is the actor's name in faults.
    """

    def __init__(self, invite: Invite, host: str, boundary: str) -> None:
        self._invite = invite
        self._host = host
        self._boundary = boundary
        self._numbers = itertools.count()
        self._connection: _Connection | None = None

    async def ask(self, request: Any) -> Any:
        if self._connection is None or self._connection.task.done():
            self._connection = _Connection(self._invite, self._host, self._boundary)
        connection = self._connection
        number = next(self._numbers)
        answer = asyncio.get_running_loop().create_future()
        connection.waiting[number] = answer
        try:
            connection.send([number, request])
            failure, content = await answer
        except asyncio.CancelledError:
            connection.send([number, None])
            raise
        finally:
            del connection.waiting[number]
        if failure:
            raise getattr(errors, failure)(*content)
        return content


class _Connection:
    """One connection to the actor. `waiting` holds the future of each request in flight, by its number."""

    def __init__(self, invite: Invite, host: str, boundary: str) -> None:
        self.waiting: dict[int, asyncio.Future[Any]] = {}
        self._boundary = boundary
        self._secret = secrets.token_bytes(SECRET_BYTES)
        self._callers: set[_Frames] = set()
        self._actor: _Frames | None = None
        self._unsent: list[Any] = []
        self.task = asyncio.create_task(self._run(invite, host))

    def send(self, frame: Any) -> None:
        if self._actor:
            self._actor.send(frame)
        else:
            self._unsent.append(frame)

    async def _run(self, invite: Invite, host: str) -> None:
        """Listen, invite the actor, and fail the requests in flight once that Ray call ends."""
        failure: Exception = Fault(self._boundary, "its connection broke")
        try:
            self._server = await asyncio.get_running_loop().create_server(self._accept, host, 0)
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._deadline:
                        await invite(host, self._server.sockets[0].getsockname()[1], self._secret)
            finally:
                self._server.close()
        except Exception as error:
            failure = error
        finally:
            log.debug(
                "The connection to the %s has ended, with %d requests: %s", self._boundary, len(self.waiting), failure
            )
            for caller in list(self._callers):
                caller.abort()
            for answer in self.waiting.values():
                if not answer.done():
                    answer.set_result(_encode_error(failure, self._boundary))

    def _accept(self) -> "_Frames":
        caller = _AuthenticatedFrames(self._answered, self._secret, self._admit)
        self._callers.add(caller)
        caller.lost.add_done_callback(lambda _: self._callers.discard(caller))
        return caller

    def _admit(self, actor: "_Frames") -> None:
        self._server.close()
        log.debug("The %s has connected", self._boundary)
        self._actor = actor
        actor.lost.add_done_callback(self._await_diagnosis)
        for frame in self._unsent:
            actor.send(frame)
        self._unsent.clear()

    def _await_diagnosis(self, lost: asyncio.Future[None]) -> None:
        with suppress(RuntimeError):  # Ray has answered already.
            self._deadline.reschedule(lost.get_loop().time() + DIAGNOSIS_TIMEOUT_S)

    def _answered(self, number: int, outcome: Any) -> None:
        answer = self.waiting.get(number)
        if answer and not answer.done():
            answer.set_result(outcome)


async def answer_requests(
    respond: Callable[[Any], Awaitable[Any]], boundary: str, host: str, port: int, secret: bytes
) -> None:
    """Run the actor's end of a channel. Return when the connection ends, and cancel what was being answered."""
    running: dict[int, asyncio.Task[None]] = {}

    async def answer(number: int, request: Any) -> None:
        try:
            frames.send([number, [None, await respond(request)]])
        except Exception as error:
            frames.send([number, _encode_error(error, boundary)])
        except asyncio.CancelledError:
            frames.send([number, _encode_error(Fault(boundary, "it cancelled the request"), boundary)])
            raise

    def asked(number: int, request: Any) -> None:
        if request is not None:
            running[number] = asyncio.create_task(answer(number, request))
            running[number].add_done_callback(lambda _: running.pop(number))
        elif number in running:
            running[number].cancel()

    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            transport, frames = await asyncio.get_running_loop().create_connection(lambda: _Frames(asked), host, port)
    except OSError as error:
        raise Fault(boundary, f"it cannot reach its client at {host}:{port}: {error!r}") from None
    try:
        transport.write(secret)
        await frames.lost
    finally:
        transport.abort()
        for task in running.values():
            task.cancel()


class _Frames(asyncio.Protocol):
    """A socket that carries pairs of a request's number and its content, as msgpack."""

    def __init__(self, receive: Callable[[int, Any], None]) -> None:
        self.lost = asyncio.get_running_loop().create_future()
        self._receive = receive
        self._unpacker = msgpack.Unpacker(max_buffer_size=0)
        self._packer = msgpack.Packer(unicode_errors="replace")
        self._transport: asyncio.Transport | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        with suppress(OSError):  # So that an actor lets go of a client whose node has vanished.
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def data_received(self, data: bytes) -> None:
        self._unpacker.feed(data)
        for number, content in self._unpacker:
            self._receive(number, content)

    def connection_lost(self, error: Exception | None) -> None:
        if not self.lost.done():
            self.lost.set_result(None)

    def send(self, frame: Any) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(self._packer.pack(frame))

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()


class _AuthenticatedFrames(_Frames):
    """A socket on which nothing is sent, or read as a frame, until the caller has given the secret."""

    def __init__(self, receive: Callable[[int, Any], None], secret: bytes, admit: Callable[[_Frames], None]) -> None:
        super().__init__(receive)
        self._secret = secret
        self._admit = admit
        self._given: bytes | None = b""

    def data_received(self, data: bytes) -> None:
        if self._given is None:
            return super().data_received(data)
        self._given += data
        if secrets.compare_digest(self._given, self._secret):
            self._given = None
            self._admit(self)
        elif len(self._given) >= SECRET_BYTES:
            self.abort()


def _encode_error(error: Exception, boundary: str) -> list[Any]:
    """Return the name of an error's nearest class in `core.errors`, and that class's arguments."""
    if not isinstance(error, ClawtreeError):
        error = Fault(boundary, f"{type(error).__name__}: {error}")
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return [kind.__name__, [error.boundary, error.detail] if isinstance(error, Fault) else [str(error)]]
