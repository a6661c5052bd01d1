"""Engines that answer at once with the scripts' replies: one for token ids, and one for Chat Completions."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import orjson
from aiohttp import web

from clawtree.actors.engine.protocol import Engine
from clawtree.core.records.tokens import Ints, floats, ints
from clawtree.core.sampling import Sample, SampleRequest
from perf.proxy.workload import FIRST_PROMPT, MODEL, PREAMBLE, REPLY, Script, reply_message

LOGPROB = -0.4321987


class TokenEngine(Engine):
    """An engine that looks each reply up. The lookup costs so little that it is not subtracted."""

    def __init__(self, scripts: Sequence[Script]) -> None:
        logprobs = floats([LOGPROB] * REPLY)
        versions = ints([0] * REPLY)
        self._samples = {
            (_task_of(script.tokens), turn.prompt_tokens): Sample(turn.reply, logprobs, versions, "stop")
            for script in scripts
            for turn in script.turns
        }

    async def sample(self, request: SampleRequest) -> Sample:
        return self._samples[_task_of(request.prompt), len(request.prompt)]


def _task_of(tokens: Ints) -> bytes:
    return tokens[PREAMBLE:FIRST_PROMPT].tobytes()


@asynccontextmanager
async def chat_engine(scripts: Sequence[Script]) -> AsyncIterator[str]:
    """Yield the URL of a server that answers as vLLM does when asked for token ids and log-probabilities."""
    by_task = {script.task: script for script in scripts}

    async def complete(request: web.Request) -> web.Response:
        messages = orjson.loads(await request.read())["messages"]
        script = by_task[messages[1]["content"]]
        turn = script.turns[len(messages) // 2 - 1]
        logprobs = [{"token": f"token_id:{token}", "logprob": LOGPROB} for token in turn.reply]
        choice = {"index": 0, "message": reply_message(turn), "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": turn.prompt_tokens, "completion_tokens": REPLY}
        body = {
            "id": "chatcmpl-mock",
            "object": "chat.completion",
            "created": 0,
            "model": MODEL,
            "prompt_token_ids": script.tokens[: turn.prompt_tokens].tolist(),
            "choices": [choice | {"token_ids": turn.reply.tolist(), "logprobs": {"content": logprobs}}],
            "usage": usage | {"total_tokens": turn.prompt_tokens + REPLY},
        }
        return web.Response(body=orjson.dumps(body), content_type="application/json")

    async def healthy(request: web.Request) -> web.Response:
        return web.json_response({})

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/health", healthy)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
