"""Sampling over one socket between a proxy replica and an engine, which costs far less CPU than a Ray call each.

The replica makes one Ray call, which has the engine connect back and lasts as long as the connection. So an engine
opens no port, and its death is still noticed and named by Ray.

After the secret, each frame is a request's number and its content:

    replica -> engine   [7, {"prompt": ...}]                 sample this
    replica -> engine   [7, None]                            cancel it
    engine -> replica   [7, [None, {"tokens": ...}]]         the sample
    engine -> replica   [7, ["Fault", ["engine", "why"]]]    an error of `core.errors`, with its arguments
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
from clawtree.core.records.rollout import Media
from clawtree.core.records.routed_experts import RoutedExperts
from clawtree.core.records.token_masks import TokenMasks
from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample, Sampler, SampleRequest

CONNECT_TIMEOUT_S = 60
DIAGNOSIS_TIMEOUT_S = 60
"""How long Ray has to say why a connection ended."""
SECRET_BYTES = 32
Invite = Callable[[str, int, bytes], Awaitable[None]]
"""A function that makes the engine run `serve_channel` with this host, port and secret."""

log = logging.getLogger(__name__)


class SampleChannel:
    """The replica's end of the channel. When a connection ends, its requests fail, and the next opens another."""

    def __init__(self, invite: Invite, host: str) -> None:
        self._invite = invite
        self._host = host
        self._numbers = itertools.count()
        self._connection: _Connection | None = None

    async def sample(self, request: SampleRequest) -> Sample:
        if self._connection is None or self._connection.task.done():
            self._connection = _Connection(self._invite, self._host)
        connection = self._connection
        number = next(self._numbers)
        answer = asyncio.get_running_loop().create_future()
        connection.waiting[number] = answer
        fields = vars(request) | {"prompt": request.prompt.tobytes(), "stop_tokens": list(request.stop_tokens)}
        fields["media"] = [vars(each) for each in request.media]
        try:
            connection.send([number, fields])
            failure, fields = await answer
        except asyncio.CancelledError:
            connection.send([number, None])
            raise
        finally:
            del connection.waiting[number]
        if failure:
            raise getattr(errors, failure)(*fields)
        return _sample_from(fields)


class _Connection:
    """One connection to an engine. `waiting` holds the future of each request in flight, by its number."""

    def __init__(self, invite: Invite, host: str) -> None:
        self.waiting: dict[int, asyncio.Future[Any]] = {}
        self._secret = secrets.token_bytes(SECRET_BYTES)
        self._callers: set[_Frames] = set()
        self._engine: _Frames | None = None
        self._unsent: list[Any] = []
        self.task = asyncio.create_task(self._run(invite, host))

    def send(self, frame: Any) -> None:
        if self._engine:
            self._engine.send(frame)
        else:
            self._unsent.append(frame)

    async def _run(self, invite: Invite, host: str) -> None:
        """Listen, invite the engine, and fail the requests in flight once that Ray call ends."""
        failure: Exception = Fault("engine", "its connection to the proxy broke")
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
            log.debug("The connection to an engine has ended, with %d requests: %s", len(self.waiting), failure)
            for caller in list(self._callers):
                caller.abort()
            for answer in self.waiting.values():
                if not answer.done():
                    answer.set_result(_encode_error(failure))

    def _accept(self) -> "_Frames":
        caller = _AuthenticatedFrames(self._answered, self._secret, self._admit)
        self._callers.add(caller)
        caller.lost.add_done_callback(lambda _: self._callers.discard(caller))
        return caller

    def _admit(self, engine: "_Frames") -> None:
        self._server.close()
        log.debug("An engine has connected")
        self._engine = engine
        engine.lost.add_done_callback(self._await_diagnosis)
        for frame in self._unsent:
            engine.send(frame)
        self._unsent.clear()

    def _await_diagnosis(self, lost: asyncio.Future[None]) -> None:
        with suppress(RuntimeError):  # Ray has answered already.
            self._deadline.reschedule(lost.get_loop().time() + DIAGNOSIS_TIMEOUT_S)

    def _answered(self, number: int, outcome: Any) -> None:
        answer = self.waiting.get(number)
        if answer and not answer.done():
            answer.set_result(outcome)


async def serve_channel(engine: Sampler, host: str, port: int, secret: bytes) -> None:
    """Run the engine's end of the channel. Return when the connection ends, and cancel what was being sampled."""
    running: dict[int, asyncio.Task[None]] = {}

    async def answer(number: int, fields: dict[str, Any]) -> None:
        try:
            sample = await engine.sample(_request_from(fields))
            frames.send([number, [None, _fields_of(sample)]])
        except Exception as error:
            frames.send([number, _encode_error(error)])
        except asyncio.CancelledError:
            frames.send([number, _encode_error(Fault("engine", "it cancelled the request"))])
            raise

    def asked(number: int, fields: dict[str, Any] | None) -> None:
        if fields is not None:
            running[number] = asyncio.create_task(answer(number, fields))
            running[number].add_done_callback(lambda _: running.pop(number))
        elif number in running:
            running[number].cancel()

    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            transport, frames = await asyncio.get_running_loop().create_connection(lambda: _Frames(asked), host, port)
    except OSError as error:
        raise Fault("engine", f"it cannot reach the proxy at {host}:{port}: {error!r}") from None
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
        with suppress(OSError):  # So that an engine lets go of a replica whose node has vanished.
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


def _request_from(fields: dict[str, Any]) -> SampleRequest:
    fields.update(prompt=ints(fields["prompt"]), stop_tokens=frozenset(fields["stop_tokens"]))
    fields.update(media=[Media(**each) for each in fields["media"]])
    return SampleRequest(**fields)


def _fields_of(sample: Sample) -> dict[str, Any]:
    arrays = {name: getattr(sample, name).tobytes() for name in ("tokens", "logprobs", "versions")}
    fields = vars(sample) | arrays | {"experts": [len(sample.experts), sample.experts.tobytes()]}
    if sample.masks:
        fields["masks"] = [sample.masks.table, sample.masks.indices.tobytes()]
    return fields


def _sample_from(fields: dict[str, Any]) -> Sample:
    fields.update(tokens=ints(fields["tokens"]), logprobs=floats(fields["logprobs"]), versions=ints(fields["versions"]))
    fields.update(experts=RoutedExperts.from_bytes(*fields["experts"]))
    fields.update(top_logprobs=[list(map(tuple, top)) for top in fields["top_logprobs"]])
    if fields["masks"]:
        table, indices = fields["masks"]
        fields.update(masks=TokenMasks(table, ints(indices)))
    return Sample(**fields)


def _encode_error(error: Exception) -> list[Any]:
    """Return the name of an error's nearest class in `core.errors`, and that class's arguments."""
    if not isinstance(error, ClawtreeError):
        error = Fault("engine", f"{type(error).__name__}: {error}")
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return [kind.__name__, [error.boundary, error.detail] if isinstance(error, Fault) else [str(error)]]
