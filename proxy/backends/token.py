"""The token-exact back end: it samples each reply from an engine, and records it as tokens."""

import asyncio
from dataclasses import dataclass, field, replace

from clawtree.core.records.rollout import Call, Finish
from clawtree.core.sampling import Sample, Sampler, SampleRequest
from clawtree.core.seeds import derive_seed
from clawtree.proxy.backends.logprobs import LogprobLister
from clawtree.proxy.backends.prompts import build_prompt
from clawtree.proxy.backends.replies import ParsedReply, read_reply
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest, ContextOverflow, Pending, TokenLogprob
from clawtree.proxy.grammars.check import GrammarChecker
from clawtree.proxy.grammars.grammar import is_constrained, reply_grammar, with_schema_shown
from clawtree.proxy.rendering.images import Prompt
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.server.request_size import overflowing_tokens, require_room
from clawtree.proxy.sessions.call_tree import CallTree, History, SharedPrefix
from clawtree.proxy.settings import SamplingSettings


@dataclass(frozen=True)
class TokenBackend:
    """Renders a request to tokens, has an engine sample the reply, and records both exactly."""

    renderer: Renderer
    engine: Sampler
    sampling: SamplingSettings
    context: int
    record_experts: bool = False
    grammars: GrammarChecker = field(default_factory=GrammarChecker)
    logprobs: LogprobLister = field(default_factory=LogprobLister)

    def __post_init__(self) -> None:
        self.renderer.require_thinking(self.sampling.thinking == "on")

    def count_tokens(self, tree: CallTree, request: ChatRequest) -> int:
        request = self.model_request(request)
        if estimate := overflowing_tokens(self.renderer, tree, request, self.context):
            return estimate
        _, prompt = build_prompt(self.renderer, tree, request, self.sampling.max_image_pixels)
        return len(prompt.tokens)

    async def accept(self, tree: CallTree, request: ChatRequest, seed: int) -> Pending:
        """Build the prompt and any grammar, and refuse a request that cannot fit. Sampling starts with `reply`."""
        request = self.model_request(request)
        await require_room(self.renderer, tree, request, self.context)
        grammar = None
        if is_constrained(request):
            grammar = reply_grammar(request, self.renderer.syntax(request))
            await self.grammars.check(grammar)
        history, prompt = build_prompt(self.renderer, tree, request, self.sampling.max_image_pixels)
        if len(prompt.tokens) >= self.context:
            raise ContextOverflow(len(prompt.tokens), self.context - 1)
        return _PendingSample(self, tree, request, history=history, prompt=prompt, grammar=grammar, seed=seed)

    def model_request(self, request: ChatRequest) -> ChatRequest:
        """Apply `sampling.thinking`, which overrides the client's choice unless it is `auto`, and show the schema."""
        if self.sampling.thinking != "auto":
            request = replace(request, thinking=self.sampling.thinking == "on")
        return with_schema_shown(request)


@dataclass(frozen=True)
class _Answer:
    """A sample and its reading, before it joins the tree."""

    sample: Sample
    reply: ParsedReply
    logprobs: list[TokenLogprob]


@dataclass
class _PendingSample:
    """An accepted request, with all that is needed to sample its replies."""

    backend: TokenBackend
    tree: CallTree
    request: ChatRequest
    history: History
    prompt: Prompt
    grammar: str | None
    seed: int

    @property
    def prompt_tokens(self) -> int:
        return len(self.prompt.tokens)

    async def reply(self) -> ChatReply:
        base = self.tree.shared_prefix_of(self.history, self.prompt)
        sample_request = self._sample_request(base)
        if self.request.n == 1:
            return self._record(await self._answer(sample_request), self.history, base)
        seeds = [derive_seed(self.seed, number) for number in range(self.request.n)]
        tasks = [asyncio.create_task(self._answer(replace(sample_request, seed=seed))) for seed in seeds]
        try:
            answers = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        first = self._record(answers[0], self.history, base)
        known = replace(self.history, new=[])  # The first call has brought the request's messages.
        return replace(first, others=[self._record(answer, known, base) for answer in answers[1:]])

    def _sample_request(self, base: SharedPrefix) -> SampleRequest:
        backend = self.backend
        room = backend.context - self.prompt_tokens
        return SampleRequest(
            prompt=self.prompt.tokens,
            max_tokens=min(backend.sampling.max_tokens or room, self.request.max_tokens or room, room),
            temperature=backend.sampling.temperature_or(self.request.temperature),
            stop_tokens=backend.renderer.stop_tokens,
            seed=self.seed,
            experts_from=base.experts_from if backend.record_experts else None,
            conversation=self.tree.id,
            media=self.prompt.media,
            images=self.prompt.images,
            grammar=self.grammar,
            top_logprobs=self.request.top_logprobs or 0,
        )

    async def _answer(self, sample_request: SampleRequest) -> _Answer:
        renderer = self.backend.renderer
        sample = await self.backend.engine.sample(sample_request)
        if sample.grammar_error:
            raise ApiError("invalid", f"the reply cannot be held to the request's schemas: {sample.grammar_error}")
        stopped = sample.finish == "stop"
        reply = read_reply(renderer, self.request, sample.tokens, stopped=stopped)
        if self.request.tool_choice == "required" and stopped and not reply.stop and not reply.message.tool_calls:
            raise ApiError("server", "the model's reply does not read as the required tool call; ask again")
        logprobs = []
        if self.request.top_logprobs is not None:
            without_stop = len(sample.tokens) - 1 if stopped else len(sample.tokens)
            shown = min(reply.length, without_stop)
            logprobs = await asyncio.to_thread(self.backend.logprobs.entries, renderer.tokenizer, sample, shown)
        return _Answer(sample, reply, logprobs)

    def _record(self, answer: _Answer, history: History, base: SharedPrefix) -> ChatReply:
        sample = answer.sample
        reply = answer.reply
        finish = _finish(sample, reply)
        call = Call(
            reply=sample.tokens[: reply.length],
            logprobs=sample.logprobs[: reply.length],
            versions=sample.versions[: reply.length],
            masks=sample.masks and sample.masks.first(reply.length),
            experts=sample.experts[: self.prompt_tokens - base.experts_from + reply.length - 1],
            finish="stop" if reply.stop else finish,
            prompt_tokens=self.prompt_tokens,
            reply_tokens=reply.length,
        )
        index = self.tree.record(history, call, reply.message, self.prompt, base)
        image_processor = self.backend.renderer.image_processor
        if image_processor and image_processor.token in call.reply:  # vLLM would put the next image there.
            self.tree.retokenized.add(index)
        return ChatReply(index, reply.message, finish, self.prompt_tokens, reply.length, reply.stop, answer.logprobs)


def _finish(sample: Sample, reply: ParsedReply) -> Finish:
    """Return the finish reason. A reply that the token limit has cut is `length`, even if it holds whole calls."""
    ended_before_the_limit = reply.stop is not None or reply.length < len(sample.tokens)
    if sample.finish == "length" and not ended_before_the_limit:
        return "length"
    return "tool_calls" if reply.message.tool_calls else "stop"
