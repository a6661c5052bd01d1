"""The routes that list the model or describe it. Every name stands for the one model, as it does in a call."""

import re

from clawtree.proxy.dialects.fields import Json

_PATH = re.compile(r"/v1(?:beta|alpha)?/models(?:/(?P<name>.+))?")
_GEMINI_METHODS = ["generateContent", "streamGenerateContent", "countTokens"]


def describe_models(path: str, model: str) -> Json | None:
    """Return the answer to a GET of the path, if it is one of these routes.

    The three vendors share the paths, so the answer has the fields that each one's client reads.
    """
    match = _PATH.fullmatch(path)
    if not match:
        return None
    name = match["name"] or model
    openai = {"id": name, "object": "model", "created": 0, "owned_by": "clawtree"}
    anthropic = {"type": "model", "display_name": model, "created_at": "1970-01-01T00:00:00Z"}
    google = {"name": f"models/{name}", "displayName": model, "supportedGenerationMethods": _GEMINI_METHODS}
    if match["name"]:
        return {**openai, **anthropic, **google}
    page = {"has_more": False, "first_id": name, "last_id": name}
    return {"object": "list", "data": [openai | anthropic], "models": [google], **page}
