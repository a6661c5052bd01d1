"""The real proxy on a loopback port, with a scripted engine in place of a model."""

import asyncio
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

import uvicorn

from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.outside.receipt import Receipt
from clawtree.proxy.outside.served import ServedRoutes
from clawtree.proxy.server.admin import ProxyAddress, ProxyAdmin
from clawtree.proxy.server.admin_routes import AdminRoutes
from clawtree.proxy.server.app import ProxyApp
from clawtree.proxy.sessions.registry import Sessions
from clawtree.proxy.settings import SamplingSettings
from tests.support.models import END, make_tokenizer

KEY = "shared-key"
ADMIN_KEY = "admin-key"
_TOKENIZER = make_tokenizer()


def spelled_out(text):
    """One token per byte: a spelling that tokenising the text again would not give."""
    return ints(token for character in text for token in _TOKENIZER.encode(character))


def text_of(tokens):
    return _TOKENIZER.decode(list(tokens))


class ScriptedEngine:
    """Gives the replies in turn, and repeats the last. An exception among them is raised, and a function is given
    the prompt's text."""

    def __init__(self, *replies, delay_s=0.0, encode=spelled_out, end=END):
        self.encode = encode
        self.end = end
        self.replies = list(replies)
        self.delay_s = delay_s
        self.requests = []
        self.sampled = []

    async def sample(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        await asyncio.sleep(self.delay_s)
        if isinstance(reply, Exception):
            raise reply
        reply = reply(text_of(request.prompt)) if callable(reply) else reply
        tokens = ints([*self.encode(reply), self.end])[: request.max_tokens]
        finish = "stop" if tokens[-1] == self.end else "length"
        self.sampled.append(list(request.prompt + tokens))
        return Sample(tokens, floats([-0.5] * len(tokens)), ints([0] * len(tokens)), finish)


def scripted_backend(renderer, engine, context=200_000):
    return TokenBackend(renderer, engine, SamplingSettings(temperature=0.7, max_tokens=4000), context)


def receipt_of(rollout):
    return Receipt(rollout.id, len(rollout.calls), rollout.score, rollout.fault, rollout.end, rollout.detail)


class Stored(list):
    """A store that keeps whole rollouts in memory."""

    async def save_calls(self, writer, rollout, calls):
        pass

    async def recover(self, writer):
        pass

    async def finish(self, writer, rollout):
        self.append(rollout)
        return receipt_of(rollout)

    async def find_receipt(self, rollout_id):
        return next((receipt_of(rollout) for rollout in self if rollout.id == rollout_id), None)


@dataclass
class RunningProxy:
    url: str
    admin: ProxyAdmin
    stored: Stored


@asynccontextmanager
async def running_app(app, port=0):
    listener = socket.create_server(("127.0.0.1", port))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        await serving


@asynccontextmanager
async def running_proxy(backend, reply_timeout_s=60, keep_alive_s=10, through=None, store=None):
    sessions = Sessions(backend, reply_timeout_s, KEY)
    stored = store or Stored()
    app = ProxyApp(
        sessions, AdminRoutes(sessions, ADMIN_KEY, ServedRoutes(stored, sessions)), "scripted", 1, keep_alive_s
    )
    async with running_app(through(app) if through else app) as port:
        admin = ProxyAdmin(ProxyAddress([("127.0.0.1", port)], "", ADMIN_KEY))
        try:
            yield RunningProxy(f"http://127.0.0.1:{port}", admin, stored)
        finally:
            await admin.disconnect()
