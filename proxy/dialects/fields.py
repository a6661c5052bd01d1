"""Reading request JSON with clear refusals."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import orjson

from clawtree.core.records.messages import Message, Tool
from clawtree.proxy.arguments import MAX_DEPTH, is_shallow
from clawtree.proxy.chat import ApiError

T = TypeVar("T")
Json = dict[str, Any]
IMAGE_BLOCKS = ("image", "image_url", "input_image")
_KINDS = {str: "a string", int: "an integer", bool: "a boolean", list: "an array", dict: "an object"}


def parse_json(data: bytes) -> Json:
    try:
        try:
            body = orjson.loads(data)
        except orjson.JSONDecodeError:
            # JavaScript clients that cut text between the halves of a surrogate pair send the lone half.
            body = orjson.loads(json.dumps(json.loads(data), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise ApiError("invalid", f"the body is not valid JSON: {error}") from None
    return checked(body, dict, "the body")


def checked(value: Any, kind: type[T], name: str) -> T:
    if type(value) is not kind:
        raise ApiError("invalid", f"{name} must be {_KINDS[kind]}")
    return value


def required(body: Json, key: str, kind: type[T]) -> T:
    """Return a field, which must have the type `kind`."""
    value = body.get(key)
    return value if type(value) is kind else checked(value, kind, f"`{key}`")


def optional(body: Json, key: str, default: T) -> T:
    """Return a field, which must have the type of `default`. That stands in for a missing or null one."""
    value = body.get(key)
    if value is None:
        return default
    if type(value) is type(default):
        return value
    return required(body, key, type(default))


def entries(body: Json, key: str, kind: type[T]) -> list[T]:
    """Return a copy of a list, whose entries must have the type `kind`. A missing list is empty."""
    if body.get(key) is None:
        return []
    found = required(body, key, list)
    for entry in found:
        if type(entry) is not kind:
            checked(entry, kind, f"each entry of `{key}`")
    return found.copy()


def one_of(body: Json, key: str, meanings: Mapping[str, T], default: T) -> T:
    """Return the meaning of a field that holds one of a few words."""
    if body.get(key) is None:
        return default
    word = required(body, key, str)
    if word not in meanings:
        raise ApiError("invalid", f"`{key}` must be one of: {', '.join(meanings)}")
    return meanings[word]


def within(body: Json, key: str, allowed: range) -> int:
    """Return an integer, whose default is the least that is allowed."""
    number = optional(body, key, allowed[0])
    if number not in allowed:
        raise ApiError("invalid", f"`{key}` must be from {allowed[0]} to {allowed[-1]}")
    return number


def token_limit(body: Json, key: str) -> int | None:
    if body.get(key) is None:
        return None
    if required(body, key, int) < 1:
        raise ApiError("invalid", f"`{key}` must be at least 1")
    return body[key]


def shallow(body: Json, key: str) -> Json:
    """Return a free-form object, refusing one that is too deep for later code to walk recursively."""
    return within_depth(optional(body, key, Json()), key)


def within_depth(value: Json, name: str) -> Json:
    if not is_shallow(value):
        raise ApiError("invalid", f"`{name}` is nested more than {MAX_DEPTH} levels deep")
    return value


def stop_sequences(body: Json, key: str) -> list[str]:
    return list(filter(None, entries(body, key, str)))


def conversation(messages: list[Message], key: str, system: str = "") -> list[Message]:
    """Return the messages that came under `key`, behind the `system` prompt that came beside them."""
    if not messages:
        raise ApiError("invalid", f"`{key}` must hold at least one message")
    return [Message("system", system), *messages] if system else messages


def blocks(body: Json, key: str) -> list[Json]:
    """Return content as a list of typed blocks, even if it came as a string."""
    return [{"type": "text", "text": body[key]}] if isinstance(body.get(key), str) else entries(body, key, dict)


def images_of(body: Json, key: str) -> list[str]:
    """Return the URL of each image among the content blocks of OpenAI's or Anthropic's API."""
    if not body.get(key) or isinstance(body[key], str):
        return []
    urls = []
    for block in blocks(body, key):
        if block.get("type") in IMAGE_BLOCKS:
            source = block.get("source") or block.get("image_url") or {}
            source = {"url": source} if isinstance(source, str) else checked(source, dict, "an image")
            data = optional(source, "data", "")
            inline = data and f"data:{optional(source, 'media_type', '')};base64,{data}"
            urls.append(optional(source, "url", inline))
    return list(filter(None, urls))


def tool_from(fields: Json, schema_key: str) -> Tool:
    return Tool(required(fields, "name", str), optional(fields, "description", ""), shallow(fields, schema_key))
