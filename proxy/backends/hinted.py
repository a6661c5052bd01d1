"""The back end of a hinted rollout: the main agent's first tokens are given, and the model samples on from there.

A hint is played blind. Its replies are given whatever the tools answer, so all rollouts of a group start alike even
where a tool's output varies. Other calls, such as a subagent's, are sampled as usual.

Given tokens end up in `Call.added`, like a prompt. So they have no log-probability, no policy version and no loss.
"""

import math
from dataclasses import dataclass, replace

from clawtree.core.records.hint import Hint
from clawtree.core.records.messages import Message
from clawtree.core.records.tokens import Ints, floats, ints
from clawtree.core.sampling import Sample, Sampler, SampleRequest
from clawtree.proxy.backends.replay import scripted_replies, takes_commands
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.chat import ChatReply, ChatRequest, Pending
from clawtree.proxy.grammars.grammar import is_constrained
from clawtree.proxy.rendering.demonstrations import reads_back
from clawtree.proxy.sessions.call_tree import CallTree


@dataclass(frozen=True)
class HintedBackend:
    """A `TokenBackend` whose replies begin with a hint's tokens. The tree says how far the hint has been played."""

    backend: TokenBackend
    hint: Hint

    def count_tokens(self, tree: CallTree, request: ChatRequest) -> int:
        return self.backend.count_tokens(tree, request)

    async def accept(self, tree: CallTree, request: ChatRequest, seed: int) -> Pending:
        turn = self._turn_of(tree, request)
        engine = None if turn is None else self._engine_for(turn, self.backend.model_request(request))
        if engine is None:
            return await self.backend.accept(tree, request, seed)
        pending = await replace(self.backend, engine=engine).accept(tree, request, seed)
        return _PendingHinted(pending, tree, engine)

    def _turn_of(self, tree: CallTree, request: ChatRequest) -> int | None:
        """Return how many replies were given before this request, if it is the main agent's next one after them."""
        if not (self.hint.only_agent or takes_commands(request)):
            return None
        if request.n > 1 or request.prefill or request.top_logprobs is not None:  # A hint holds no such reply.
            return None
        played = [index for index, call in enumerate(tree.calls) if call.given]
        last_reply = next((each for each in reversed(request.messages) if each.role == "assistant"), Message("user"))
        if not played:
            has_begun = any(tree.may_echo(last_reply, index) for index in range(len(tree.calls)))
            return None if has_begun else 0
        goes_on = tree.may_echo(last_reply, played[-1]) and not tree.calls[played[-1]].reply
        return len(played) if goes_on else None

    def _engine_for(self, turn: int, request: ChatRequest) -> "_HintedEngine | None":
        """Return the engine that gives the hint's part of this turn, if it has one."""
        hint = self.hint
        renderer = self.backend.renderer
        replies = scripted_replies(hint.script, request) if hint.script else hint.replies
        part = min(hint.share * len(replies) - turn, 1)
        if part <= 0 or (part < 1 and is_constrained(request)):  # A grammar cannot begin in the middle of a reply.
            return None
        reply = replace(replies[turn], reasoning="") if request.thinking is False else replies[turn]
        if not {call.name for call in reply.tool_calls} <= {tool.name for tool in request.tools}:
            return None
        tokens = renderer.write(reply, request)
        count = len(tokens) if part == 1 else min(math.ceil(part * len(tokens)), len(tokens) - 1)
        if not count or not reads_back(renderer, tokens, reply, request):
            return None
        return _HintedEngine(self.backend.engine, tokens[:count], is_whole=part == 1)


@dataclass
class _HintedEngine:
    """The sampler of one reply, which begins with `given`. Those tokens count towards the reply's limit."""

    engine: Sampler
    given: Ints
    is_whole: bool

    async def sample(self, request: SampleRequest) -> Sample:
        if self.is_whole and len(self.given) <= request.max_tokens:
            return await self._give_whole(request)
        self.given = self.given[: 0 if request.grammar else request.max_tokens - 1]
        count = len(self.given)
        rest = replace(request, prompt=request.prompt + self.given, max_tokens=request.max_tokens - count)
        sample = await self.engine.sample(rest)
        return replace(
            sample,
            tokens=self.given + sample.tokens,
            logprobs=floats([0]) * count + sample.logprobs,
            versions=ints([0]) * count + sample.versions,
        )

    async def _give_whole(self, request: SampleRequest) -> Sample:
        """Return the given reply. The engine reads it only where the learner needs its routed experts."""
        sample = Sample(self.given, floats(), ints(), "stop")
        if request.experts_from is None:
            return sample
        reading = replace(request, prompt=request.prompt + self.given[:-1], max_tokens=1, grammar=None)
        return replace(sample, experts=(await self.engine.sample(reading)).experts)


@dataclass(frozen=True)
class _PendingHinted:
    """An accepted request whose reply begins with given tokens."""

    pending: Pending
    tree: CallTree
    engine: _HintedEngine

    @property
    def prompt_tokens(self) -> int:
        return self.pending.prompt_tokens

    async def reply(self) -> ChatReply:
        """Return the reply, and move its given tokens out of those that are recorded as sampled."""
        reply = await self.pending.reply()
        call = self.tree.calls[reply.call]
        call.given = min(len(self.engine.given), len(call.reply))
        call.added = call.added + call.reply[: call.given]
        call.reply = call.reply[call.given :]
        call.logprobs = call.logprobs[call.given :]
        call.versions = call.versions[call.given :]
        return reply
