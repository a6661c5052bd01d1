"""A model on one of the engines that training and evaluation use."""

import asyncio
import zlib
from collections.abc import Callable
from pathlib import Path

from clawtree.actors.engine.protocol import Engine, EngineRole
from clawtree.actors.model_files.local import context_length
from clawtree.core.errors import Fault
from clawtree.core.sampling import SampleRequest
from clawtree.grounding.inference.chat_model import Messages
from clawtree.grounding.inference.prompts import PromptBuilder
from clawtree.grounding.profile import GroundingProfile
from clawtree.proxy.chat import ApiError

USUAL_CONTEXT = 32768
"""The largest screenshot of any shipped profile takes 16,384 tokens."""


class EngineModel:
    """A `ChatModel` that builds each prompt itself, and has an engine sample the reply."""

    def __init__(
        self, folder: Path, profile: GroundingProfile, build: Callable[[EngineRole], Engine], context: int | None = None
    ) -> None:
        self._sampling = profile.sampling
        self._prompts = PromptBuilder(folder, profile)
        self._context = context or min(context_length(folder) or USUAL_CONTEXT, USUAL_CONTEXT)
        layout = self._prompts.layout
        self._engine = build(EngineRole(self._context, image_pixels=(layout.min_pixels, layout.max_pixels)))

    async def start(self) -> None:
        await self._engine.start()

    async def reply(self, messages: Messages) -> str:
        try:
            prompt = await asyncio.to_thread(self._prompts.build, messages)
        except ApiError as error:
            raise Fault("renderer", str(error)) from None
        room = self._context - len(prompt.tokens)
        if room < 1:
            raise Fault("engine", f"the prompt has {len(prompt.tokens)} tokens, and the context {self._context}")
        request = SampleRequest(
            prompt=prompt.tokens,
            max_tokens=min(self._sampling.max_tokens, room),
            temperature=self._sampling.temperature,
            stop_tokens=self._prompts.stop_tokens,
            seed=zlib.crc32(prompt.tokens.tobytes()),
            media=prompt.media,
            images=prompt.images,
            top_p=self._sampling.top_p or 1.0,
            top_k=self._sampling.top_k or 0,
        )
        sample = await self._engine.sample(request)
        return self._prompts.decode(sample.tokens)

    async def close(self) -> None:
        await self._engine.close()
