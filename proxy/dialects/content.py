"""The text that the model is shown for the content blocks of OpenAI's and Anthropic's APIs, and for any API's files.

A file that is not text is refused, unless a tool returned it. The model is then told what it was not shown, because a
refusal would end the rollout over something that the model did itself.
"""

import base64

import orjson

from clawtree.core.records.messages import IMAGE_NOTE, Tool
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import IMAGE_BLOCKS, Json, blocks, optional, required

_BINARY_TYPES = ("application/pdf", "audio/", "video/", "image/")


def text_of(body: Json, key: str, from_tool: bool = False) -> str:
    """Return the text of the content under `key`, which is a string or a list of blocks."""
    if isinstance(body.get(key), str):
        return body[key]
    return "\n".join(block_text(block, from_tool) for block in blocks(body, key))


def block_text(block: Json, from_tool: bool = False) -> str:
    kind = required(block, "type", str)
    if kind in ("text", "input_text", "output_text"):
        return required(block, "text", str)
    if kind in IMAGE_BLOCKS:
        return IMAGE_NOTE
    if kind == "refusal":
        return required(block, "refusal", str)
    if kind in ("file", "input_file"):
        return _openai_file(kind, optional(block, "file", block), from_tool)
    if kind == "document":
        return _anthropic_document(block, from_tool)
    if kind == "search_result":
        return _framed(_part_texts(block), optional(block, "title", ""), optional(block, "source", ""))
    return f"[{kind} omitted]"


def file_text(block_type: str, name: str, media_type: str, data: str, from_tool: bool) -> str:
    """Return the text of a file, whose `data` is base64, or empty if the file lies elsewhere."""
    text = None if media_type.startswith(_BINARY_TYPES) else _decoded(data)
    if text is not None:
        return _framed(text, name)
    if from_tool:
        return f"[{media_type or block_type} omitted]"
    what = f"a file of the type {media_type[:100] or 'unknown'}" if data else "a file that is not in the request"
    raise ApiError("invalid", f"`{block_type}` holds {what}; only UTF-8 text that is sent in the request can be read")


def tool_text(tool: Tool) -> str:
    """Return the definition of a tool that is loaded in mid-conversation."""
    return orjson.dumps(tool).decode()


def _openai_file(block_type: str, file: Json, from_tool: bool) -> str:
    header, _, data = optional(file, "file_data", "").rpartition(",")
    media_type = header.removeprefix("data:").partition(";")[0]
    return file_text(block_type, optional(file, "filename", ""), media_type, data, from_tool)


def _anthropic_document(block: Json, from_tool: bool) -> str:
    source = required(block, "source", dict)
    title = optional(block, "title", "")
    context = optional(block, "context", "")
    if source.get("type") == "text":
        return _framed(required(source, "data", str), title, context)
    if source.get("type") == "content":
        return _framed(_part_texts(source), title, context)
    return file_text("document", title, optional(source, "media_type", ""), optional(source, "data", ""), from_tool)


def _part_texts(holder: Json) -> str:
    return "\n".join(required(part, "text", str) for part in blocks(holder, "content"))


def _decoded(data: str) -> str | None:
    try:
        text = base64.b64decode(data + "==").decode()
    except ValueError:
        return None
    return text if text and "\0" not in text else None


def _framed(text: str, *headings: str) -> str:
    return "\n".join(["<document>", *filter(None, headings), text, "</document>"])
