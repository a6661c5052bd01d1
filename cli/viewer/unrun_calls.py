"""Finding the tool calls and commands that a reply began, and that no harness ran."""

import re

from clawtree.actors.harness.builtin.shell_agent import FENCE
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage.index.texts import takes_fenced_commands

_BARE_CALL = re.compile(r'\s*\{"name"|.*\bto=functions\.', re.DOTALL)
"""The start of a call in a format that marks it with no tag."""
_ANY_BLOCK = re.compile(r"```\w*\n.*```", re.DOTALL)
_OTHER_FENCE = re.compile(r"```\w+_bash\w*\n.*```", re.DOTALL)


def unrun_calls(rollout: Rollout) -> list[str | None]:
    """Return, for each call, `cut off` or `malformed` if its reply holds a command that was not run, or else `None`.

    The proxy leaves a tool call that it cannot parse in the reply's text, where no harness runs it.
    """
    from clawtree.proxy.formats import FORMATS

    tags = {trigger for each in FORMATS for trigger in each.triggers if trigger.startswith("<")}
    is_fenced = takes_fenced_commands(rollout)

    answered = {call.parent for call in rollout.calls} | {len(rollout.calls) - 1 if rollout.last_messages else None}

    def why(index: int, call: Call) -> str | None:
        if not call.messages or call.step:
            return None
        reply = call.messages[-1]
        text = reply.content
        has_broken_call = any(tag in text for tag in tags) or (not reply.tool_calls and _BARE_CALL.match(text))
        # A user's harness may also run a block in another language.
        was_run = has_command(text) or (index in answered and _ANY_BLOCK.search(text))
        has_broken_fence = is_fenced and "```" in text and not was_run
        if not (has_broken_call or has_broken_fence):
            return None
        return "cut off" if call.finish == "length" else "malformed"

    return [why(index, call) for index, call in enumerate(rollout.calls)]


def has_command(text: str) -> bool:
    """Return whether a reply has a whole fenced command."""
    return bool(FENCE.search(text) or _OTHER_FENCE.search(text))
