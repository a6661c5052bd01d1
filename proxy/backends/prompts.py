"""A request's prompt: the tokens already sampled, plus only what is new."""

from dataclasses import replace

from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.rendering.images import Prompt
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.call_tree import CallTree, History, Opening


def build_prompt(
    renderer: Renderer, tree: CallTree, request: ChatRequest, max_pixels: int | None = None
) -> tuple[History, Prompt]:
    """Build a request's prompt from the stored tokens of earlier calls, rendering only the other messages.

    Each earlier reply follows the opening that it was sampled with: its thinking switch and its prefill.
    `sessions/call_tree.py` has a worked example.
    """
    thinking = renderer.thinking.mode(request.thinking)
    preamble = thinking if renderer.thinking.in_preamble else None
    history = tree.match(request.messages, request.tools, preamble)
    history = replace(history, opening=Opening(thinking, request.prefill))
    echoes = history.echoes
    if preamble is not None:  # A reply that was sampled under the other preamble is rendered like any text.
        echoes = {index: call for index, call in echoes.items() if tree.openings[call].thinking == thinking}
    prompt = tree.context(history.continues)
    start = history.resume_at
    last = history.continues
    for stop in [*echoes, len(request.messages)]:
        new = request.messages[start:stop]
        if max_pixels == 0:
            new = [replace(message, images=[]) for message in new]
        opening = tree.openings[echoes[stop]] if stop in echoes else history.opening
        if last is None:
            rendered = renderer.render(new, request.tools, opening.thinking, opening.prefill)
        else:
            echo = request.messages[start - 1]
            rendered = renderer.bridge(tree.calls[last].whole_reply, echo, new, opening.thinking, opening.prefill)
        if renderer.image_processor:
            renderer.image_processor.extend(prompt, rendered, new, max_pixels)
        else:
            prompt.tokens += rendered
        last = echoes.get(stop)
        if last is not None:
            prompt.tokens += tree.calls[last].whole_reply
        start = stop + 1
    return history, prompt
