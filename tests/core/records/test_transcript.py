from clawtree.core.records.messages import Message, ToolCall
from clawtree.core.records.rollout import Call
from clawtree.core.records.transcript import main_transcript


def test_a_transcript_holds_only_sampled_replies_and_their_results():
    asked = Message("user", "Fix it.")
    sampled = Message("assistant", tool_calls=[ToolCall("call1", "edit", "{}")])
    result = Message("tool", "edited", tool_call_id="call1")
    rewritten = Message("assistant", tool_calls=[ToolCall("call1", "run_tests", "{}")])
    invented = Message("assistant", tool_calls=[ToolCall("z1", "run_tests", "{}")])
    done = Message("assistant", "Done.")
    calls = [
        Call(messages=[asked, sampled]),
        Call(messages=[Message("user", "A title?"), Message("assistant", "Title")], label="side"),
        Call(messages=[rewritten, result, invented, Message("tool", "12 passed", tool_call_id="z1"), done]),
    ]
    assert main_transcript(calls) == [asked, sampled, result, done]
