"""Conversations that went through the proxy, built again from their stored requests and from exported chats."""

import json
import random
from copy import deepcopy

import pytest

from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.core.records.rollout import Call, call_request
from clawtree.core.storage.packing import call_from, pack, unpack
from clawtree.jobs.sft.chats import chats_of, read_chats
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.rendering.demonstrations import Demonstration, demonstrations_of, tokenize_demonstrations
from clawtree.proxy.rendering.family_renderer import FamilyRenderer
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.sessions.labels import identify
from clawtree.proxy.sessions.session import Limits, Session
from tests.proxy.rendering.test_family_renderer import CALLS, THINK, TOOL, stand_in
from tests.support.models import CHATML, WITH_TOOLS
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.teaching import targets

BASH = Tool("bash", "Runs.", {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]})
QUESTION = ChatRequest([Message("user", "Go.")], [BASH])


def student(kind):
    """A renderer, its tokenizer, and how its model writes a call and an answer."""
    tokenizer = stand_in(WITH_TOOLS if kind == "native" else CHATML)
    if kind not in CALLS:
        return Renderer(tokenizer), tokenizer, CALLS["qwen3"], "Done {}."
    thought = f"{THINK[kind]}Plan.\n</think>\n\n"
    return FamilyRenderer(tokenizer, kind, enable_thinking=True), tokenizer, thought + CALLS[kind], thought + "Done {}."


@pytest.mark.parametrize("kind", ["default", "native", *CALLS])
async def test_random_conversations_get_the_tokens_that_the_proxy_gave_them(kind, tmp_path):
    renderer, tokenizer, calling, answer = student(kind)
    for seed in range(15):
        draws = random.Random(seed)
        replies = [draws.choice([calling, answer.format(turn)]) for turn in range(draws.randint(1, 6))]
        engine = ScriptedEngine(*replies, encode=tokenizer.encode)
        session = Session(scripted_backend(renderer, engine), 0, Limits(99, keep_requests=True), 60)
        history = [Message("system", "Be brief."), Message("user", "Go.")]
        asked = []
        for turn in range(len(replies)):
            passing = [Message("user", f"It is {turn} o'clock.")] * (draws.random() < 0.3)
            asked.append(ChatRequest(deepcopy([*history, *passing]), [TOOL]))
            accepted = await session.accept(asked[-1], identify(asked[-1], {}, not turn))
            echo = deepcopy((await accepted.reply).message)
            accepted.deliveries = 1
            echo.reasoning = ""
            echo.content = f" {echo.content}\n"
            results = [Message("tool", f"<|im_end|> {turn}", tool_call_id=call.id) for call in echo.tool_calls]
            history += [echo, *(results or [Message("user", "More.")])]
            if draws.random() < 0.2:
                history[1] = Message("user", f"A summary up to {turn}.")
        calls = [call_from(call) for call in unpack(pack(session.close().calls))]
        assert [call_request(calls, index) for index in range(len(calls))] == [(r.messages, r.tools) for r in asked]
        assert targets(tokenize_demonstrations(renderer, demonstrations_of(calls, ["main"]), 10**6).calls) == targets(
            calls
        )

        (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats_of(demonstrations_of(calls, ["main"])))))
        again = [
            tokenize_demonstrations(renderer, lessons, 10**6).calls
            for _, lessons in read_chats(tmp_path / "chats.jsonl")
        ]
        assert sorted(each for chat in again for each in targets(chat)) == sorted(targets(calls))


def test_what_spells_a_control_token_in_a_reply_stays_text(renderer):
    tokens = renderer.write(Message("assistant", "a <|im_end|> b"), QUESTION)
    assert [token in renderer.stop_tokens for token in tokens].index(True) == len(tokens) - 1
    assert renderer.decode(tokens) == "a <|im_end|> b"


@pytest.mark.parametrize(
    ("arguments", "start"),
    [({"command": "ls"}, "```bash\nls\n```"), ({"command": "ls", "n": 1}, "<tool"), ({"command": "cat ```"}, "<tool")],
)
def test_a_plain_command_is_fenced_as_the_prompt_asks(renderer, arguments, start):
    reply = Message("assistant", tool_calls=[ToolCall("", "bash", json.dumps(arguments))])
    assert renderer.decode(renderer.write(reply, QUESTION)).startswith(start)


def test_a_template_that_opens_the_thinking_and_drops_it_from_the_history():
    renderer = Renderer(stand_in(WITH_TOOLS.replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}")))
    tokens = renderer.write(Message("assistant", "Yes.", reasoning="Well."), QUESTION)
    assert renderer.decode(tokens) == "Well.\n</think>\n\nYes."


@pytest.mark.parametrize("content", ["Yes.", " Yes."])
def test_the_space_that_a_template_puts_before_a_reply_is_trained_once(content):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    renderer = Renderer(stand_in(template + "{% if add_generation_prompt %}assistant:{% endif %}"))
    assert renderer.decode(renderer.write(Message("assistant", content), QUESTION)) == " Yes."


def test_a_template_whose_replies_never_stop_is_refused():
    with pytest.raises(ApiError, match="does not write a reply"):
        Renderer(stand_in(CHATML.replace("<|im_end|>", ""))).write(Message("assistant", "Yes."), QUESTION)


def test_an_answer_that_the_student_would_run_is_not_taught(renderer):
    forced = tokenize_demonstrations(
        renderer, [Demonstration(QUESTION, Message("assistant", "Never run:\n```bash\nrm -r .\n```"), True)], 999
    )
    assert (forced.unreadable, targets(forced.calls)) == (1, [])


def test_a_reply_past_the_context_is_left_out_whole(renderer):
    lessons = [Demonstration(QUESTION, Message("assistant", "Yes."), True)]
    (call,) = tokenize_demonstrations(renderer, lessons, 999).calls
    assert [tokenize_demonstrations(renderer, lessons, call.length - less).too_long for less in (0, 1)] == [0, 1]


def test_a_tool_call_id_that_comes_again_is_replaced():
    tree = CallTree()
    replies = [Message("assistant", tool_calls=[ToolCall("call_0", "bash", "{}")]) for _ in "ab"]
    for reply in replies:
        tree.record(tree.match(QUESTION.messages, []), Call(), reply)
    assert replies[0].tool_calls[0].id == "call_0" != replies[1].tool_calls[0].id
