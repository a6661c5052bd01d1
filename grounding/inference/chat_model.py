"""What inference needs of a model, wherever it runs."""

from typing import Any, Protocol

from clawtree.grounding.profile import GroundingProfile, Sampling

Messages = list[dict[str, Any]]
REPLY_TIMEOUT_S = 900


class ChatModel(Protocol):
    async def start(self) -> None: ...

    async def reply(self, messages: Messages) -> str:
        """Raises `Fault` if this request failed, and `InputError` if every request will."""

    async def close(self) -> None: ...


def processor_options(profile: GroundingProfile, model_type: str) -> dict[str, Any]:
    """Qwen's processors get the profile's limits, or they would resize the screenshot a second time."""
    rule = profile.coordinates.resize
    if not (rule and "qwen" in model_type):
        return profile.processor
    return {"size": {"shortest_edge": rule.min_pixels, "longest_edge": rule.max_pixels}} | profile.processor


def request_settings(model: str, sampling: Sampling) -> dict[str, Any]:
    return {"model": model} | {key: value for key, value in vars(sampling).items() if value is not None}
