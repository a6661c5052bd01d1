"""How much text the tenth turn of a long conversation has tokenised."""

from pathlib import Path
from typing import Any

from clawtree.core.records.messages import Message
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.rendering.encoding.encoder import Encoder
from clawtree.proxy.rendering.family_renderer import load_renderer
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.settings import SamplingSettings
from perf.proxy.mock_engines import TokenEngine
from perf.proxy.workload import MODEL, Json, Script


class _Counting:
    """A counter of encoded tokens. It stands in front of the encoder's cache, so a hit there would count too."""

    def __init__(self, encoder: Encoder) -> None:
        self.tokens = 0
        self.tokenizer = encoder.tokenizer
        self._encoder = encoder

    def encode(self, text: str) -> Any:
        tokens = self._encoder.encode(text)
        self.tokens += len(tokens)
        return tokens


async def tenth_turn(folder: Path, script: Script) -> Json:
    renderer: Any = load_renderer(folder, MODEL)
    control = renderer._control
    control._whole = _Counting(control._whole)
    control._plain = _Counting(control._plain)
    counters = [control._whole, control._plain]
    backend = TokenBackend(renderer, TokenEngine([script]), SamplingSettings(), 1 << 17)
    tree = CallTree()
    messages = [Message("system", script.system), Message("user", script.task)]
    for turn in script.turns[:10]:
        before = sum(counter.tokens for counter in counters)
        reply = await (await backend.accept(tree, ChatRequest(list(messages), script.tools), 0)).reply()
        messages += [reply.message, Message("tool", turn.result, tool_call_id=reply.message.tool_calls[0].id)]
    return {
        "tenth_turn_prompt_tokens": reply.prompt_tokens,
        "tenth_turn_new_tokens": len(tree.calls[-1].added),
        "tenth_turn_tokenised": sum(counter.tokens for counter in counters) - before,
    }
