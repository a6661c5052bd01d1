"""A model in a vLLM server that is started for it."""

import json
import shlex
from pathlib import Path

from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm import launch
from clawtree.actors.engine.vllm.server import VllmServer
from clawtree.actors.model_files.local import Compute, context_length, read_config
from clawtree.actors.rollout.gui.replies import reply_text
from clawtree.grounding.inference.chat_model import Messages, processor_options, request_settings
from clawtree.grounding.profile import GroundingProfile

_VLLM_CONTEXT = 32768
"""The largest screenshot of any profile takes 16,384 tokens."""


class VllmModel:
    def __init__(self, folder: Path, profile: GroundingProfile, compute: Compute, engine: EngineSettings) -> None:
        self._folder, self._compute, self._engine = folder, compute, engine
        self._options = processor_options(profile, str(read_config(folder).get("model_type")))
        self._settings = request_settings(launch.MODEL_NAME, profile.sampling)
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
        return list(map(str, words)), launch.environment(folder, engine, compute, launch.EngineRole(self._context))
