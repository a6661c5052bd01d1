"""One turn of an agent through each API's official client.

Each function extends `history` as an agent would, and returns the reply's text, its calls' arguments and its usage.
"""

import json

import aiohttp
import anthropic
import openai
from google import genai
from google.genai import errors as genai_errors
from google.genai import types

from tests.support.proxy import KEY

SCHEMA = {"type": "object", "properties": {}}
HELLO = [{"role": "user", "content": "hello"}]
API_ERRORS = (openai.OpenAIError, anthropic.APIError, genai_errors.APIError)


def status_of(error):
    return error.code if isinstance(error, genai_errors.APIError) else error.status_code


async def post(proxy, route, body, key=KEY, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body)
    async with aiohttp.ClientSession(headers={"x-api-key": key} | headers) as client:
        response = await client.post(proxy.url + route, data=data)
        return response.status, await response.text()


async def chat_turn(url, history, stream, key=KEY):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        tools = [{"type": "function", "function": {"name": "act", "parameters": SCHEMA}}]
        request = {"model": "m", "messages": history, "tools": tools, "temperature": 0}
        if stream:
            async with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
                completion = await events.get_final_completion()
        else:
            completion = await client.chat.completions.create(**request)
    choice = completion.choices[0]
    calls = choice.message.tool_calls or []
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    history.append(choice.message.model_dump(exclude_none=True))
    history += [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in calls] or HELLO
    usage = completion.usage.prompt_tokens, completion.usage.completion_tokens
    return choice.message.content or "", [json.loads(call.function.arguments) for call in calls], usage


async def responses_turn(url, history, stream, key=KEY):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        request = {"model": "m", "input": history, "tools": [{"type": "function", "name": "act", "parameters": SCHEMA}]}
        counted = await client.responses.input_tokens.count(**request)
        if stream:
            async with client.responses.stream(**request) as events:
                seen = [event async for event in events]
            response = seen[-1].response
            if response.error:
                raise openai.OpenAIError(response.error.message)
            assert "".join(e.delta for e in seen if e.type == "response.output_text.delta") == response.output_text
        else:
            response = await client.responses.create(**request)
    calls = [item for item in response.output if item.type == "function_call"]
    assert response.status == "completed" and counted.input_tokens == response.usage.input_tokens
    history += [item.model_dump(exclude_none=True, warnings=False) for item in response.output]
    history += [{"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in calls] or HELLO
    usage = response.usage.input_tokens, response.usage.output_tokens
    return response.output_text, [json.loads(call.arguments) for call in calls], usage


async def anthropic_turn(url, history, stream, key=KEY, exact_count=True):
    async with anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0) as client:
        request = {"model": "m", "messages": history, "tools": [{"name": "act", "input_schema": SCHEMA}]}
        counted = await client.messages.count_tokens(**request)
        if stream:
            async with client.messages.stream(**request, max_tokens=2000) as events:
                message = await events.get_final_message()
        else:
            message = await client.messages.create(**request, max_tokens=2000)
    calls = [block for block in message.content if block.type == "tool_use"]
    assert message.stop_reason == ("tool_use" if calls else "end_turn")
    assert counted.input_tokens == message.usage.input_tokens or not exact_count
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
    history += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results or "hello"}]
    text = "".join(block.text for block in message.content if block.type == "text")
    return text, [call.input for call in calls], (message.usage.input_tokens, message.usage.output_tokens)


async def gemini_turn(url, history, stream, key=KEY):
    contents = [types.UserContent(entry["content"]) if isinstance(entry, dict) else entry for entry in history]
    tool = types.Tool(function_declarations=[types.FunctionDeclaration(name="act", parameters=SCHEMA)])
    request = {"model": "m", "contents": contents, "config": {"tools": [tool], "system_instruction": "Be brief."}}
    options = {"base_url": url, "retry_options": {"attempts": 1}}
    async with genai.Client(vertexai=False, api_key=key, http_options=options).aio as client:
        assert (await client.models.count_tokens(model="m", contents=contents)).total_tokens > 0
        if stream:
            response = [chunk async for chunk in await client.models.generate_content_stream(**request)][-1]
        else:
            response = await client.models.generate_content(**request)
    candidate, calls = response.candidates[0], response.function_calls or []
    assert candidate.finish_reason == types.FinishReason.STOP
    results = [
        {"function_response": {"id": call.id, "name": call.name, "response": {"output": "ok"}}} for call in calls
    ]
    history += [candidate.content, types.Content(role="user", parts=results or [{"text": "hello"}])]
    text = "".join(part.text or "" for part in candidate.content.parts if not part.thought)
    usage = response.usage_metadata
    return text, [call.args for call in calls], (usage.prompt_token_count, usage.candidates_token_count)


TURNS = [chat_turn, responses_turn, anthropic_turn, gemini_turn]
