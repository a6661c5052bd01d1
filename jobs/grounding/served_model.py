"""A model behind OpenAI's chat API: someone's endpoint, or a vLLM server that is started for it."""

import asyncio
import json
import random
import shlex
from pathlib import Path
from typing import Any

import aiohttp

from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm import launch
from clawtree.actors.engine.vllm.server import VllmServer
from clawtree.actors.gui.replies import reply_text
from clawtree.actors.models import Compute, context_length, read_config
from clawtree.bench.grounding.profile import GroundingProfile, Sampling
from clawtree.bench.scoring import judge_client
from clawtree.core.errors import Fault, InputError
from clawtree.jobs.grounding.chat_model import REPLY_TIMEOUT_S, Messages, processor_options
from clawtree.proxy.endpoint_backend import KEY_VARIABLE

_VLLM_CONTEXT = 32768
"""The largest screenshot of any profile takes 16,384 tokens."""
_BROKEN_OFF = ("error", "abort")
"""The server failed in mid-reply, though its status is 200."""


class EndpointModel:
    def __init__(self, url: str, key: str, model: str, sampling: Sampling) -> None:
        self._url, self._key = url, key
        self._settings = _request_settings(model, sampling)

    async def start(self) -> None:
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=REPLY_TIMEOUT_S),
            trust_env=True,
        )

    async def reply(self, messages: Messages) -> str:
        waits = list(judge_client.RETRY_WAITS_S)
        while True:
            body = self._settings | {"messages": messages}
            status, text, advised_s = await self._post(body)
            choice = judge_client.first_choice(text) if status == 200 else None
            if choice and choice.get("finish_reason") not in _BROKEN_OFF:
                return reply_text(choice["message"])
            said = (text.replace(self._key, "***") if self._key else text)[:300]
            if status in (401, 403, 404):
                fix = "correct --endpoint and --model" if status == 404 else f"set {KEY_VARIABLE} to its key"
                raise InputError(f"{self._url} answered {status} ({said}); {fix}")
            if status == 400 and "max_tokens" in body and "use 'max_completion_tokens'" in text.lower():
                self._settings = {
                    key.replace("max_", "max_completion_"): body[key] for key in body.keys() - {"messages"}
                }
            elif waits and (status in (0, 200, 408, 429) or status >= 500):
                await asyncio.sleep(max(waits.pop(0) * random.uniform(0.75, 1.25), advised_s))
            else:
                raise Fault("endpoint", f"it answered {status}: {said}" if status else said)

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, body: dict[str, Any]) -> tuple[int, str, int]:
        """The status (0 without one), the text, and the wait that the server asks for."""
        try:
            async with self._session.post(f"{self._url}/chat/completions", json=body) as response:
                advised = response.headers.get("Retry-After", "")
                text = (await response.read()).decode(errors="replace")
                return response.status, text, min(int(advised), 60) if advised.isdecimal() else 0
        except TimeoutError:
            raise Fault("endpoint", f"it did not answer within {REPLY_TIMEOUT_S} s") from None
        except aiohttp.ClientError as error:
            return 0, f"it could not be reached: {error}", 0


class VllmModel:
    def __init__(self, folder: Path, profile: GroundingProfile, compute: Compute, engine: EngineSettings) -> None:
        self._folder, self._compute, self._engine = folder, compute, engine
        self._options = processor_options(profile, str(read_config(folder).get("model_type")))
        self._settings = _request_settings(launch.MODEL_NAME, profile.sampling)
        self._context = min(context_length(folder) or _VLLM_CONTEXT, _VLLM_CONTEXT)

    async def start(self) -> None:
        self._server = VllmServer(self._launcher)
        await self._server.wait_until_up()

    async def reply(self, messages: Messages) -> str:
        answer = await self._server.post("/v1/chat/completions", self._settings | {"messages": messages})
        return reply_text(answer["choices"][0]["message"])

    async def close(self) -> None:
        await self._server.close()

    def _launcher(self, folder: Path, socket: Path) -> tuple[list[str], dict[str, str]]:
        engine, compute = self._engine, self._compute
        words: list[object] = [launch.interpreter(engine), "-m", "vllm.entrypoints.cli.main", "serve", self._folder]
        words += ["--dtype", compute.dtype, "--max-model-len", self._context]
        words += ["--tensor-parallel-size", engine.tensor_parallel, *["--enforce-eager"] * (compute.device == "cpu")]
        words += ["--limit-mm-per-prompt", '{"image": 1, "video": 0}', *shlex.split(engine.args or "")]
        words += ["--mm-processor-kwargs", json.dumps(self._options), "--generation-config", "vllm"]
        words += ["--uds", socket, "--served-model-name", launch.MODEL_NAME, "--disable-uvicorn-access-log"]
        return list(map(str, words)), launch.environment(folder, engine, compute, launch.Duty(self._context))


def _request_settings(model: str, sampling: Sampling) -> dict[str, Any]:
    return {"model": model} | {key: value for key, value in vars(sampling).items() if value is not None}
