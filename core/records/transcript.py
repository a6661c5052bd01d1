"""The transcript that checkers and judges read."""

from collections.abc import Sequence

from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Call


def main_transcript(calls: Sequence[Call]) -> list[Message]:
    """Return the main agent's messages and sampled replies.

    A request can claim any history. So a reply that the model did not sample is left out, together with the results of
    its tool calls.
    """
    sampled = {tool_call.id for call in calls for reply in call.messages[-1:] for tool_call in reply.tool_calls}
    claimed: set[str] = set()
    transcript = []
    for call in calls:
        if call.label != "main":
            continue
        for message in call.messages[:-1]:
            if message.role == "assistant":
                claimed.update({tool_call.id for tool_call in message.tool_calls} - sampled)
            elif message.role != "tool" or message.tool_call_id not in claimed:
                transcript.append(message)
        transcript += call.messages[-1:]
    return transcript
