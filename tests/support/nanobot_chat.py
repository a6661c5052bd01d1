"""A person's chat with a real nanobot, whose model and the GUI model are scripted. It runs inside a sandbox.

Standard input has the GUI model's replies and the person's messages. Standard output gets nanobot's.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
from aiohttp import web

from clawtree.assistant.safety.one_time_codes import PERIOD_S, OneTimeCodes
from clawtree.core.records.messages import Message, ToolCall
from clawtree.proxy.chat import ChatReply
from clawtree.proxy.dialects.openai.chat import decode, respond
from tests.support.assistant import PRACTICE, playing
from tests.support.commands import CLAWTREE
from tests.support.judge import JUDGE_KEY, running_judge

MODEL_PORT, CHAT_PORT = 8100, 8200
PATIENCE_S = 400


def chat_model(request):
    """It passes the person's words to the tools, and the tools' reports to the person."""

    def call(tool, **arguments):
        assert f"mcp_clawtree_{tool}" in [each.name for each in request.tools]
        id = f"call{len(request.messages)}"
        return Message("assistant", tool_calls=[ToolCall(id, f"mcp_clawtree_{tool}", json.dumps(arguments))])

    last, results = request.messages[-1], [each.content for each in request.messages if each.role == "tool"]
    if not request.tools:
        return Message("assistant", "A title")
    if last.role == "tool":
        return (
            call("status") if re.search(r'state\\?": \\?"running', last.content) else Message("assistant", last.content)
        )
    said = re.search(r"<(.*?)>", last.content)[1]
    decision, _, code = said.partition(" ")
    if decision not in ("yes", "no"):
        return call("start", goal=said)
    ids = dict(re.findall(r'(task|request)\\?": \\?"(\w+)', "".join(results)))
    return call("confirm", **ids, approve=decision == "yes", code=code)


async def complete(http):
    request = decode(await http.json())
    message, response = chat_model(request), respond(request)
    reply = ChatReply(0, message, "tool_calls" if message.tool_calls else "stop", 1, 1)
    if not request.stream:
        return web.json_response(response.whole(reply))
    return web.Response(body=response.opening(1) + response.closing(reply), content_type="text/event-stream")


def configure(gui_url):
    """Return the person's authenticator app, with the key that `connect` showed."""
    channel = {"enabled": True, "port": CHAT_PORT, "token": "dummy", "allowFrom": ["ada"], "streaming": False}
    config = {
        "providers": {"custom": {"apiKey": "dummy", "apiBase": f"http://127.0.0.1:{MODEL_PORT}/v1"}},
        "agents": {"defaults": {"provider": "custom", "model": "scripted"}},
        "channels": {"websocket": channel, "sendProgress": False, "sendToolHints": False},
    }
    (folder := Path.home() / ".nanobot").mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    words = ["connect", "nanobot", "--install", f"endpoint={gui_url}", "--practice", PRACTICE, "--user", "ada"]
    shown = subprocess.run([CLAWTREE, "assistant", *words], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    return OneTimeCodes(re.search(r"the key (\w+)", shown.stderr)[1], "the key")


async def next_code(authenticator):
    await asyncio.sleep(PERIOD_S - time.time() % PERIOD_S + 0.1)
    return authenticator.at(int(time.time()) // PERIOD_S)


async def chat(gateway, messages, authenticator):
    app = web.Application(client_max_size=1 << 26)
    app.router.add_post("/v1/chat/completions", complete)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", MODEL_PORT).start()
    async with asyncio.timeout(PATIENCE_S), aiohttp.ClientSession() as http:
        while True:
            assert gateway.poll() is None
            try:
                channel = await http.ws_connect(f"ws://127.0.0.1:{CHAT_PORT}/?client_id=ada&token=dummy")
                break
            except aiohttp.ClientConnectionError:
                await asyncio.sleep(0.2)
        for message in messages:
            if message.endswith("CODE"):
                message = message.replace("CODE", await next_code(authenticator))
            await channel.send_str(f"<{message}>")
            while (event := await channel.receive_json())["event"] != "message":
                pass
            print(json.dumps(event["text"]), flush=True)


if __name__ == "__main__":
    script = json.load(sys.stdin)
    os.environ["CLAWTREE_ENDPOINT_KEY"] = JUDGE_KEY
    with running_judge(playing(script["replies"])) as gui_model:
        authenticator = configure(gui_model.url)
        nanobot = subprocess.Popen([sys.argv[1], "gateway"], stdin=subprocess.DEVNULL, stdout=sys.stderr)
        try:
            asyncio.run(chat(nanobot, script["messages"], authenticator))
        finally:
            nanobot.kill()
