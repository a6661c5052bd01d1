from dataclasses import fields, replace

import pytest

from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.digests import message_digest, retry_digest

REQUEST = ChatRequest([Message("user", "ab"), Message("user", "c")], [Tool("read", "", {})])
MESSAGE_CHANGES = {
    "role": "tool",
    "content": "ba",
    "tool_calls": [ToolCall("", "read", "{}")],
    "images": ["data:"],
    "reasoning": "Hm.",
    "tool_call_id": "call1",
}


@pytest.mark.parametrize("name", [field.name for field in fields(Message)])
def test_each_field_of_a_message_makes_another_request_and_all_but_two_another_message(name):
    first, second = REQUEST.messages
    other = replace(first, **{name: MESSAGE_CHANGES[name]})
    assert retry_digest(replace(REQUEST, messages=[other, second])) != retry_digest(REQUEST)
    assert (message_digest(other) == message_digest(first)) == (name in ("reasoning", "tool_call_id"))


def test_a_retry_may_change_only_its_limit_its_stream_and_its_model():
    same = replace(REQUEST, max_tokens=5, stream=True, model="other", tools=[Tool("read", "", {})])
    assert retry_digest(same) == retry_digest(REQUEST)
    others = [
        replace(REQUEST, messages=[Message("user", "a"), Message("user", "bc")]),
        replace(REQUEST, tools=[Tool("read", "Reads.", {})]),
        replace(REQUEST, stop=["x"]),
    ]
    assert len({retry_digest(request) for request in [REQUEST, *others]}) == 4
