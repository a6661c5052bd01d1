"""Compare the endpoint client with bare aiohttp, on thousands of concurrent calls to a server on loopback.

`python -m perf.endpoint --json`. The server holds each call until all have come, so none can have waited for a slot.
"""

import argparse
import asyncio
import json
import multiprocessing
import resource
import socket
import time
from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web

from clawtree.core.chat.client import ChatClient, Endpoint

BODY = {"model": "m", "messages": [{"role": "user", "content": "word " * 200}] * 40}
ANSWER = {"choices": [{"message": {"content": "word " * 200}, "finish_reason": "stop"}]}
TIMEOUT_S = 120


def serve(listener: socket.socket, calls: int) -> None:
    together = asyncio.Barrier(calls)

    async def complete(request: web.Request) -> web.Response:
        await request.read()
        await together.wait()
        return web.json_response(ANSWER)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, sock=listener, backlog=calls, print=None)


async def cpu_ms_each(call: Callable[[], Awaitable[object]], calls: int) -> float:
    started = time.process_time()
    await asyncio.gather(*(call() for _ in range(calls)))
    return 1000 * (time.process_time() - started) / calls


async def measure(url: str, calls: int) -> dict[str, float]:
    client = ChatClient(Endpoint(url), "endpoint", TIMEOUT_S)
    ours = await cpu_ms_each(lambda: client.complete(BODY, retry=False), calls)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def post() -> object:
            async with session.post(f"{url}/chat/completions", json=BODY) as response:
                return await response.json()

        bare = await cpu_ms_each(post, calls)
    return {"in_flight": calls, "cpu_ms_each": ours, "aiohttp_cpu_ms_each": bare, "ratio": ours / bare}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=4000)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with socket.create_server(("127.0.0.1", 0), backlog=options.calls) as listener:
        server = multiprocessing.Process(target=serve, args=(listener, options.calls), daemon=True)
        server.start()
        try:
            figures = asyncio.run(measure(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", options.calls))
        finally:
            server.kill()
    rounded = {name: round(value, 2) for name, value in figures.items()}
    print(json.dumps(rounded) if options.json else "\n".join(f"{name}: {value}" for name, value in rounded.items()))


if __name__ == "__main__":
    main()
