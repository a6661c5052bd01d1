"""The tools that a vendor defines and its clients run: shells, patches, editors and searches for tools."""

import json

import anthropic
import openai
import pydantic
import pytest
from openai.types.responses import ResponseOutputItem

from clawtree.proxy.dialects import anthropic_messages
from clawtree.proxy.dialects.openai import responses
from tests.support.clients import HELLO, post
from tests.support.harnesses import call
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend, text_of

PATCH = {"type": "create_file", "path": "a.txt", "diff": "+a\n"}
SKILL = {"name": "pdf", "path": "/skills/pdf", "description": "Reads forms."}
EXITED = {"stdout": "teal\n", "stderr": "oh", "outcome": {"type": "exit", "exit_code": 3}}
TIMED_OUT = {"stdout": "", "stderr": "", "outcome": {"type": "timeout"}}
LATE = {"type": "function", "name": "late", "description": "Comes late.", "defer_loading": True}
SEARCH = {"type": "tool_search", "execution": "client", "description": "Finds tools.", "parameters": {}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("tool", "arguments", "fields", "result", "shown"),
    [
        (
            {"type": "shell", "environment": {"type": "local", "skills": [SKILL]}},
            {"commands": ["ls", "sleep 9"]},
            {"action": {"commands": ["ls", "sleep 9"]}},
            {"type": "shell_call_output", "output": [EXITED, TIMED_OUT]},
            ["/skills/pdf", "teal\noh\n[exit code 3]\n[timed out]"],
        ),
        (
            {"type": "local_shell"},
            {"command": ["ls"]},
            {"action": {"type": "exec", "command": ["ls"], "env": {}}},
            {"type": "local_shell_call_output", "output": "teal"},
            ["teal"],
        ),
        (
            {"type": "apply_patch"},
            PATCH,
            {"operation": PATCH},
            {"type": "apply_patch_call_output", "status": "failed", "output": "It exists."},
            ["[failed] It exists."],
        ),
        (
            SEARCH,
            {"query": "l"},
            {"arguments": {"query": "l"}},
            {"type": "tool_search_output", "tools": [LATE]},
            ["Comes late."],
        ),
    ],
)
async def test_a_built_in_tool_of_responses(renderer, stream, tool, arguments, fields, result, shown):
    engine = ScriptedEngine(call(tool["type"], **arguments), "Done.")
    async with (
        running_proxy(scripted_backend(renderer, engine)) as proxy,
        openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key=KEY, max_retries=0) as client,
    ):
        if stream:
            async with client.responses.stream(model="m", input=HELLO, tools=[tool]) as events:
                response = await events.get_final_response()
        else:
            response = await client.responses.create(model="m", input=HELLO, tools=[tool])
        (item,) = response.output
        await client.responses.create(model="m", input=[*HELLO, item, result | {"call_id": item.call_id}], tools=[tool])
    sent = item.model_dump(exclude_none=True)
    pydantic.TypeAdapter(ResponseOutputItem).validate_python(sent)
    assert sent == sent | fields | {"type": f"{tool['type']}_call"}
    first, second = engine.sampled
    assert second[: len(first)] == first and all(text in text_of(second) for text in shown)


async def test_a_call_that_does_not_fit_its_item_goes_out_as_a_function_call(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine(call("shell", commands="ls")))) as proxy:
        _, text = await post(proxy, "/v1/responses", {"input": HELLO, "tools": [{"type": "shell"}]})
    (item,) = json.loads(text)["output"]
    assert (item["type"], item["name"], json.loads(item["arguments"])) == ("function_call", "shell", {"commands": "ls"})


def test_a_deferred_tool_is_listed_unless_the_client_searches_for_it():
    def names(dialect, **body):
        dialect.SUPPORT.enforce(body)
        return [tool.name for tool in dialect.decode(body).tools]

    assert names(responses, input=HELLO, tools=[LATE, SEARCH]) == ["tool_search"]
    assert names(responses, input=HELLO, tools=[LATE, {"type": "tool_search"}]) == ["late"]
    late = {"name": "late", "input_schema": {}, "defer_loading": True}
    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert names(anthropic_messages, messages=HELLO, tools=[late, hosted]) == ["late"]


def test_anthropics_tool_changes_are_told_where_they_happen():
    added = {
        "type": "tool_addition",
        "tool": {"type": "tool_definition", "definition": {"name": "new", "input_schema": {}}},
    }
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "old"}}
    request = anthropic_messages.decode({"messages": [*HELLO, {"role": "system", "content": [added, removed]}]})
    assert '"name":"new"' in request.messages[1].content and "old is no longer" in request.messages[1].content


async def test_anthropics_bash_and_editor(renderer):
    tools = [
        {"type": "bash_20250124", "name": "bash", "input_examples": [{"command": "uptime"}]},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 777},
    ]
    engine = ScriptedEngine(call("bash", command="ls") + call(tools[1]["name"], command="view", path="a"))
    async with (
        running_proxy(scripted_backend(renderer, engine)) as proxy,
        anthropic.AsyncAnthropic(base_url=proxy.url, api_key=KEY, max_retries=0) as client,
    ):
        message = await client.messages.create(model="m", messages=HELLO, tools=tools, max_tokens=999)
        await client.messages.create(model="m", messages=HELLO, tools=tools, max_tokens=999)
    assert [use.input for use in message.content] == [{"command": "ls"}, {"command": "view", "path": "a"}]
    first, second = (text_of(request.prompt) for request in engine.requests)
    assert first == second and all(word in first for word in ("uptime", "restart", "old_str", "777"))
