import asyncio
from unittest.mock import Mock

import uvicorn
from uvicorn.server import ServerState

from clawtree.proxy.server.connection import OneWriteProtocol


async def writes_for(request, waits=False):
    """Return what reaches the transport of uvicorn's protocol, for a response whose body is `Hi`."""
    answered = asyncio.Event()

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
        for _ in range(waits):
            await asyncio.sleep(0)
        await send({"type": "http.response.body", "body": b"Hi"})
        answered.set()

    transport = Mock(asyncio.Transport, **{"is_closing.return_value": False, "get_extra_info.return_value": None})
    protocol = OneWriteProtocol(uvicorn.Config(app, log_config=None), ServerState(), {})
    protocol.connection_made(transport)
    protocol.data_received(request)
    await answered.wait()
    await asyncio.sleep(0)
    protocol.connection_lost(None)
    calls = [call for call in transport.method_calls if call[0] in ("write", "close")]
    return [call.args[0] if call.args else "close" for call in calls]


HEAD = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n"


async def test_a_whole_response_is_one_write():
    assert await writes_for(b"GET / HTTP/1.1\r\n\r\n") == [HEAD + b"Hi", "close"]


async def test_a_head_does_not_wait_for_a_body_that_comes_later():
    assert await writes_for(b"GET / HTTP/1.1\r\n\r\n", waits=True) == [HEAD, b"Hi", "close"]


async def test_a_head_without_a_body_is_sent_before_the_connection_closes():
    written, closed, *_ = await writes_for(b"HEAD / HTTP/1.0\r\n\r\n")
    assert written.startswith(b"HTTP/1.1 200 OK") and closed == "close"
