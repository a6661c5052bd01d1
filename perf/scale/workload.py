"""Rollouts in the shapes of Claude Code, OpenClaw and the GUI agent, made through the proxy's own back end.

A rollout's turns are log-normal around the shape's median, and end where the context is full.
The tokenizer and the engine are stand-ins: a token is a word of three letters.
"""

import io
import itertools
import math
import random
import string
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from clawtree.actors.buffer.assignment import Assignment
from clawtree.core.records.image_layout import ImageLayout
from clawtree.core.records.messages import IMAGE_NOTE, Message
from clawtree.core.records.rollout import Rollout
from clawtree.core.records.routed_experts import NO_EXPERTS, RoutedExperts
from clawtree.core.records.tokens import Ints, floats, ints
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.images import data_url
from clawtree.core.storage.packing import call_from, pack, unpack
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.chat import ChatRequest, ContextOverflow
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.settings import SamplingSettings

TURNS_SIGMA = 0.5
PREAMBLE_TOKENS = {"claude-code": 12_000, "openclaw": 9000, "gui": 500}
TASK_TOKENS = 700
REMINDER_TOKENS = 100
"""The length of the message that OpenClaw appends to each request and then removes, which makes every turn a leaf."""
GUI_GOAL_TOKENS = 50
GUI_REPLY_TOKENS = 150
SCREEN = (1080, 2400)
SCREENSHOT_BYTES = 1_000_000
"""The size of a screenshot in the Learner. The proxy gets blank ones of as many pixels, which decode faster."""

_WORDS = np.array(["".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=3)])
_CONTROLS = ["<|im_end|>", "<|image_pad|>", "<|im_start|>", "<|vision_start|>", "<|vision_end|>"]
_END = len(_WORDS)
_LAYOUT = ImageLayout(token=_END + 1, cell=32, min_pixels=65_536, max_pixels=16_777_216)
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{% endif %}"
)


@dataclass(frozen=True)
class Shape:
    """A coding agent's rollouts: their median turns, and the tokens of a reply and of a tool's result."""

    turns: int
    reply_tokens: int
    result_tokens: int


SHAPES = {"thinking": Shape(20, 800, 400), "short": Shape(13, 228, 228)}


@dataclass(frozen=True)
class Workload:
    """The settings that decide a batch. Recipes that agree on them share one measurement."""

    harnesses: tuple[tuple[str, float], ...]
    shape: Shape
    groups: int
    group_size: int
    context: int
    max_turns: int
    expert_bytes: int
    screenshots: int
    """The number of screenshots in each prompt of the GUI agent."""
    max_image_pixels: int | None


@dataclass(frozen=True)
class _Engine:
    reply_tokens: int
    expert_bytes: int

    async def sample(self, request: SampleRequest) -> Sample:
        length = min(self.reply_tokens, request.max_tokens)
        words = np.random.default_rng(request.seed).integers(len(_WORDS), size=length - 1)
        experts = NO_EXPERTS
        if request.experts_from is not None:
            tokens = len(request.prompt) - request.experts_from + length - 1
            experts = RoutedExperts(np.ones((tokens, self.expert_bytes), np.uint8))
        return Sample(ints([*words.tolist(), _END]), floats([-1]) * length, ints([0]) * length, "stop", 0, experts)


class _RememberingRenderer(Renderer):
    """A renderer that caches each turn. Rendering a rewritten history again would double the benchmark's time."""

    def __init__(self) -> None:
        super().__init__(_tokenizer(), layout=_LAYOUT)
        self.turns: dict[str, Ints] = {}

    def bridge(
        self, reply: Ints, echo: Message, messages: Sequence[Message], thinking: bool | None = None, prefill: str = ""
    ) -> Ints:
        key = repr(messages)
        if key not in self.turns:
            self.turns[key] = super().bridge(reply, echo, messages, thinking, prefill)
        return self.turns[key]


class Agents:
    """Scripted agents that make each harness's shape of rollout."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._renderer = _RememberingRenderer()
        blank = io.BytesIO()
        Image.new("1", SCREEN).save(blank, "PNG")
        self._blank = blank.getvalue()

    async def play(self, assignment: Assignment) -> Rollout:
        """Return an assignment's rollout as a worker would report it. No group has zero reward variance."""
        workload = self._workload
        reply_tokens = GUI_REPLY_TOKENS if assignment.harness == "gui" else workload.shape.reply_tokens
        engine = _Engine(reply_tokens, workload.expert_bytes)
        sampling = SamplingSettings(max_tokens=engine.reply_tokens, max_image_pixels=workload.max_image_pixels)
        backend = TokenBackend(self._renderer, engine, sampling, workload.context, workload.expert_bytes > 0)
        turns = int(random.Random(assignment.seed).lognormvariate(math.log(workload.shape.turns), TURNS_SIGMA))
        tree = CallTree()
        self._renderer.turns.clear()
        history = [Message("system", _text(PREAMBLE_TOKENS[assignment.harness], assignment.harness))]
        for turn in range(min(max(turns, 2), workload.max_turns)):
            request = ChatRequest(self._ask(history, assignment, turn))
            try:
                pending = await backend.accept(tree, request, derive_seed(assignment.seed, turn))
            except ContextOverflow:
                break
            history.append((await pending.reply()).message)
        rollout = assignment.new_rollout()
        rollout.calls = [call_from(fields) for fields in unpack(pack(tree.calls))]
        rollout.images = dict(tree.images)
        rollout.score = assignment.member % 2
        return rollout

    def _ask(self, history: list[Message], assignment: Assignment, turn: int) -> list[Message]:
        """Add a turn's task, result or screenshot to the history, and return the messages of its request."""
        if assignment.harness == "gui":
            goal = _text(GUI_GOAL_TOKENS, assignment.group) if turn == 0 else ""
            screenshot = self._blank + f"{assignment.seed}/{turn}".encode()  # A PNG's reader ignores what follows it.
            history.append(Message("user", goal + IMAGE_NOTE, images=[data_url(screenshot)]))
            dropped = turn - self._workload.screenshots
            if dropped >= 0:
                history[1 + 2 * dropped] = Message("user", history[1 + 2 * dropped].content.removesuffix(IMAGE_NOTE))
            return list(history)
        if turn:
            history.append(Message("user", _text(self._workload.shape.result_tokens, assignment.seed, "result", turn)))
        elif assignment.harness == "openclaw":  # Its first message holds a session id, where a group's rollouts part.
            history.append(Message("user", _text(TASK_TOKENS, assignment.seed)))
        else:
            history.append(Message("user", _text(TASK_TOKENS, assignment.group)))
        if assignment.harness == "openclaw":
            return [*history, Message("user", _text(REMINDER_TOKENS, assignment.seed, "reminder", turn))]
        return list(history)


def _text(tokens: int, *key: int | str) -> str:
    return " ".join(np.random.default_rng(derive_seed(*key)).choice(_WORDS, tokens).tolist())


def _tokenizer() -> PreTrainedTokenizerFast:
    vocabulary = {word: index for index, word in enumerate([*_WORDS.tolist(), *_CONTROLS, "unknown"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="unknown"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(_CONTROLS)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_CONTROLS[0], chat_template=_CHATML)
