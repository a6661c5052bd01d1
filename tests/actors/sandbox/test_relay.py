import asyncio
import random
import socket
from contextlib import asynccontextmanager

from clawtree.actors.sandbox.relay import Relay, _Replica


@asynccontextmanager
async def relayed(handle, max_connections=4):
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()
    async with (
        asyncio.timeout(30),
        await asyncio.start_server(handle, "127.0.0.1", 0) as server,
        Relay(listener, server.sockets[0].getsockname(), max_connections) as relay,
    ):
        yield address, server, relay


async def answer_at_the_end(reader, writer):
    writer.write(await reader.read())
    writer.close()


async def test_a_client_that_has_ended_its_side_gets_its_whole_answer():
    async with relayed(answer_at_the_end) as (address, _, _):
        for data in (b"", b"short", random.Random(0).randbytes(8 << 20)):
            reader, writer = await asyncio.open_connection(*address)
            writer.write(data)
            writer.write_eof()
            assert await reader.read() == data
            writer.close()


async def test_a_client_is_held_back_while_the_replica_does_not_read(monkeypatch):
    go = asyncio.Event()
    still_reading = asyncio.Queue()
    pause_writing = _Replica.pause_writing

    def note_full(replica):
        pause_writing(replica)
        still_reading.put_nowait(replica._client.transport.is_reading())

    monkeypatch.setattr(_Replica, "pause_writing", note_full)

    async def late(reader, writer):
        await go.wait()
        writer.write(b"%d" % len(await reader.read()))
        writer.close()

    async with relayed(late) as (address, _, _):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(bytes(64 << 20))
        writer.write_eof()
        assert not await still_reading.get()
        assert writer.transport.get_write_buffer_size() > 16 << 20
        go.set()
        assert int(await reader.read()) == 64 << 20
        writer.close()


async def test_connections_are_limited_and_end_with_the_relay():
    async def greet(reader, writer):
        writer.write(b"!")
        await answer_at_the_end(reader, writer)

    async with relayed(greet, max_connections=1) as (address, _, _):
        first, first_writer = await asyncio.open_connection(*address)
        assert await first.read(1) == b"!"
        second, second_writer = await asyncio.open_connection(*address)
        assert await second.read() == b""
    assert await first.read() == b""
    first_writer.close(), second_writer.close()


async def test_a_replica_that_cannot_be_reached_is_noted():
    async with relayed(answer_at_the_end) as (address, server, relay):
        server.close()
        reader, writer = await asyncio.open_connection(*address)
        assert await reader.read() == b"" and isinstance(relay.failure, ConnectionRefusedError)
        writer.close()
