"""How a request to an endpoint fails, and the words in which the providers say so."""

import re

from clawtree.core.errors import Fault

_OVERFLOW = re.compile(
    "|".join(
        [
            r"context[_ ](length|window|size|limit)",  # OpenAI, vLLM, SGLang, llama.cpp, DeepSeek, Mistral
            r"(input|prompt|request) (is )?too (long|large)",  # Anthropic, Bedrock
            r"maximum model length",  # vLLM
            r"range of input length should be",  # DashScope
            r"exceeds the maximum number of tokens",  # Gemini
            r"maximum prompt length",  # xAI
            r"exceeded model token limit",  # Kimi
            r"prompt exceeds max length",  # GLM
            r"reduce the length of the messages",  # Groq, Cerebras
            r"`inputs` tokens \+ `max_new_tokens`",  # Text Generation Inference, Together
        ]
    ),
    re.IGNORECASE,
)


class Refused(Fault):
    """The server works, but does not take this request."""


class Overflow(Refused):
    """The prompt is too long for the model."""


class AccessDenied(Fault):
    """The server does not take the key."""


class NotFound(Fault):
    """The server has no such route or model."""


class RateLimited(Fault):
    """The account's rate limit or quota is used up, and waiting has not helped."""


def is_overflow(status: int, complaint: str) -> bool:
    if status == 429:  # One request can be over a whole minute's allowance, and no wait will let it through.
        return "request too large" in complaint.lower()
    return status == 413 or (status >= 400 and bool(_OVERFLOW.search(complaint)))
