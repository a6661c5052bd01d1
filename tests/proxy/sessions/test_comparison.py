"""What counts as the recorded request."""

import pytest

from clawtree.core.records.messages import Message, ToolCall
from clawtree.proxy.sessions.comparison import changed_values, difference, quoted_value


def results(text, call_id="a1"):
    return [Message("tool", text, tool_call_id=call_id)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Chunk ID: 5f1c2a\nWall time: 0.0512 seconds\nok", "Chunk ID: 123456\nWall time: 10.2 seconds\nok"),
        ("-rw-r--r-- 1 root root 12 Jan 31 23:59 a.txt", "-rw-r--r-- 1 root root 12 Feb  1 00:07 a.txt"),
        ("[Thu 2026-12-31 23:59 UTC] Do it.", "[Fri 2027-01-01 00:04 UTC] Do it."),
        ("Thursday, December 31, 9:59 PM", "Friday, January 1, 10:02 AM"),
        ("2027-01-01T08:00:52.123456Z", "2027-01-02T09:10:00.5Z"),
        ("3 passed in 0.12s", "3 passed in 11.30s"),
        ("real\t0m0.013s", "real\t0m0.101s"),
        ("session 0b7e2a52-1c3d-4e5f-8a9b-0c1d2e3f4a5b", "session 77777777-aaaa-4bbb-8ccc-dddddddddddd"),
    ],
)
def test_times_and_drawn_ids_may_differ(old, new):
    assert difference(results(old), results(new), {"a1"}) == ""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("3 passed in 0.12s", "2 passed in 0.12s"),
        ("-rw-r--r-- 1 root root 12 Jan  1 08:00 a.txt", "-rw-r--r-- 1 root root 13 Jan  1 08:00 a.txt"),
        ("Process running with session ID 4711", "Process running with session ID 815"),
        ("12 sheep", "13 sheep"),
        ("listening on 127.0.0.1:41234", "listening on 127.0.0.1:50111"),
        ("a.py:10:12: error", "a.py:11:12: error"),
        ("commit 5f1c2a9", "commit 90be771"),
        ("done at 08:00", "done at "),
    ],
)
def test_anything_else_is_a_mismatch(old, new):
    assert difference(results(old), results(new), {"a1"}).startswith("a tool message has ")


def test_the_reason_quotes_the_first_real_difference():
    reason = difference(results("08:00 drew 1234 at last"), results("09:30 drew 1299 at last"), ())
    assert reason == "a tool message has '1299 at last' where the record has '1234 at last'"


def test_results_must_answer_the_same_calls():
    assert difference(results("ok"), results("ok", "b2"), {"a1", "b2"})
    assert not difference(results("ok", "own-1"), results("ok", "own-2"), {"a1"})
    assert difference(results("ok"), results("ok") * 2, {"a1"})
    assert difference([Message("user", images=["x"])], [Message("user", images=["y"])], ())


def test_a_reply_is_outdated_only_by_a_changed_value_that_it_quotes():
    changed = changed_values(results("2027-01-01 08:00:52, 0.25s"), results("2027-01-01 08:07:10, 0.31s"))
    assert changed == {"08:00:52", "0.25"}
    writes = Message("assistant", tool_calls=[ToolCall("a", "sh", '{"cmd": "echo 08:00:52 > t"}')])
    assert quoted_value(writes, changed) == "08:00:52"
    assert quoted_value(Message("assistant", "On 2027-01-01, it was 10.251."), changed) is None
