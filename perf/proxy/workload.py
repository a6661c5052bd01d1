"""Coding-agent conversations of exact lengths, cut from Python's manual and PyTorch's source."""

import importlib.util
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from tokenizers import Tokenizer

from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.tokens import Ints, ints
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.rendering.tool_format import write_call

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TURNS = 13
FIRST_PROMPT = 12_800
GROWTH = 450
REPLY = 200
PREAMBLE = 12_200
"""The tokens of the system prompt and the tools, at Claude Code's size. The rest of the first prompt is the task."""
TOOLS = 16

Json = dict[str, Any]


@dataclass(frozen=True)
class Turn:
    """One model call of a script, and the tool result that follows it."""

    prompt_tokens: int
    reply: Ints
    text: str
    path: str
    """The argument of the reply's one tool call."""
    result: str


@dataclass(frozen=True)
class Script:
    """The scripted conversation of one rollout."""

    system: str
    tools: list[Tool]
    task: str
    turns: list[Turn]
    tokens: Ints
    """The last prompt and reply. Every earlier prompt is a prefix of them."""


class Writer:
    """The writer of scripts. No stretch of source is used twice, so only a preamble repeats."""

    def __init__(self, folder: Path, renderer: Renderer) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._renderer = renderer
        (self._end,) = self._encode("<|im_end|>")
        self._draws = random.Random(0)
        self._files = _source_files()
        self._source = ints()
        self._manual = [text for name in sorted(topics) for text in topics[name].split("\n\n") if "  " not in text]

    def rollouts(self, count: int, shared: bool = True, first: int = FIRST_PROMPT) -> list[Script]:
        """Write scripts that share a new preamble, or without `shared` have one each."""
        preamble = self._preamble(scrambled=not shared)
        scripts = []
        for _ in range(count):
            if not shared:
                preamble = self._preamble(scrambled=True)
            system, tools = preamble
            scripts.append(self._script(system, tools, first))
        return scripts

    def _preamble(self, scrambled: bool) -> tuple[str, list[Tool]]:
        paragraphs = list(dict.fromkeys(self._manual))
        words = " ".join(self._draws.sample(paragraphs, len(paragraphs))).split()
        if scrambled:  # The manual is too short for a preamble apiece.
            self._draws.shuffle(words)

        def prose(length: int) -> str:
            return " ".join(words.pop(0) for _ in range(length))

        tools = []
        for name in ["Read", *(f"Tool{number}" for number in range(1, TOOLS))]:
            kinds = {"path": "string", "offset": "integer", "limit": "integer", "recursive": "boolean"}
            properties = {key: {"type": kind, "description": prose(15)} for key, kind in kinds.items()}
            tools.append(Tool(name, prose(230), {"type": "object", "properties": properties, "required": ["path"]}))
        room = PREAMBLE - len(self._renderer.render([Message("system")], tools))
        return self._tokenizer.decode(self._encode(prose(room))[:room]), tools

    def _script(self, system: str, tools: list[Tool], first: int) -> Script:
        task, tokens = self._fitted(first, first - PREAMBLE, [Message("system", system)], tools)
        turns = []
        for number in range(TURNS):
            path = f"src/module_{self._draws.randrange(10**6)}.py"
            call = [*self._encode("\n" + write_call("Read", {"path": path})), self._end]
            words = self._take(REPLY - len(call))
            reply = ints([*words, *call])
            result, bridge = self._fitted(GROWTH - REPLY, GROWTH - REPLY - 26, [], tools)
            turns.append(Turn(len(tokens), reply, self._tokenizer.decode(words).strip(), path, result))
            tokens += reply + bridge if number < TURNS - 1 else reply
        return Script(system, tools, task, turns, tokens)

    def _fitted(self, length: int, guess: int, opening: list[Message], tools: list[Tool]) -> tuple[str, Ints]:
        """Return a task behind `opening`, or without one a tool's result, that renders to exactly `length` tokens."""
        while True:
            source = self._take(guess + 20)
            count = guess
            for _ in range(3):
                text = self._tokenizer.decode(source[:count])
                if opening:
                    tokens = self._renderer.render([*opening, Message("user", text)], tools)
                else:
                    tokens = self._renderer.bridge(ints([self._end]), Message("assistant"), [Message("tool", text)])
                if len(tokens) == length:
                    return text, tokens
                count += length - len(tokens)

    def _take(self, count: int) -> list[int]:
        while len(self._source) < count:
            self._source.extend(self._encode(next(self._files)))
        taken = self._source[:count]
        del self._source[:count]
        return taken.tolist()

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids


def _source_files() -> Iterator[str]:
    spec: Any = importlib.util.find_spec("torch")
    paths = sorted(Path(spec.origin).parent.rglob("*.py"))
    random.Random(0).shuffle(paths)
    texts = (path.read_text(encoding="utf-8") for path in paths)
    return (text for text in texts if text.isascii() and "```" not in text and "<|" not in text)


def opening_request(script: Script) -> Json:
    return {
        "model": MODEL,
        "messages": [{"role": "system", "content": script.system}, {"role": "user", "content": script.task}],
        "tools": [tool.as_function() for tool in script.tools],
    }


def reply_message(turn: Turn) -> Json:
    function = {"name": "Read", "arguments": json.dumps({"path": turn.path})}
    call = {"id": f"call_{turn.prompt_tokens}", "type": "function", "function": function}
    return {"role": "assistant", "content": turn.text, "tool_calls": [call]}
