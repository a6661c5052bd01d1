"""The body and the answer of vLLM's token route, `/inference/v1/generate`."""

import base64
import io
from typing import Any, Literal

import numpy as np

from clawtree.core.errors import EngineLost, Fault
from clawtree.core.records.routed_experts import NO_EXPERTS, RoutedExperts
from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.storage.images import data_url
from clawtree.core.vision import ImageLayout

ROUTE = "/inference/v1/generate"
_NOT_FINITE = -9999
_GRAMMAR_ERRORS = ("Grammar error", "Invalid grammar specification", "Internal server error")
"""The last is all that vLLM says of a request that it ended itself, as it does when the grammar rejects a token."""


class WeightsGone(EngineLost): ...


def request_body(request: SampleRequest, model: str) -> dict[str, Any]:
    """No seed is sent: one takes a request off the batched sampler, and ends the CPU back end."""
    sampling: dict[str, Any] = {
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "stop_token_ids": sorted(request.stop_tokens),
        "ignore_eos": True,
        "detokenize": False,
        # vLLM lists the sampled token first, in the place of one of the likeliest.
        "logprobs": request.top_logprobs + 1 if request.top_logprobs else 0,
        "routed_experts_prompt_start": request.experts_from or 0,
    }
    if request.grammar:
        sampling["structured_outputs"] = {"grammar": request.grammar}
    return {"model": model, "token_ids": request.prompt.tolist(), "sampling_params": sampling}


def image_fields(request: SampleRequest, layout: ImageLayout) -> dict[str, Any]:
    """vLLM takes one placeholder for each image, and writes the rest out itself."""
    tokens, parts = request.prompt.tolist(), []
    for media in reversed(request.media):
        start, stop = media.start, media.start + media.length
        if layout.square:  # That takes in the token on both of its sides, and a tag behind the first.
            start, stop = start - 1 - tokens[start - 1 :: -1].index(tokens[stop]), stop + 1
        tokens[start:stop] = [layout.token]
    if request.prompt[: request.media[-1].start].count(layout.token) != sum(each.length for each in request.media[:-1]):
        raise Fault("engine", "an earlier reply holds the image placeholder, where vLLM would put the next image")
    for media in request.media:
        layout.scaled(media, request.images[media.hash]).save(file := io.BytesIO(), "PNG", compress_level=1)
        parts.append({"type": "image_url", "url": data_url(file.getvalue()), "uuid": f"{media.hash}-{media.length}"})
    return {"token_ids": tokens, "content_parts": parts}


def blames_grammar(fault: Fault) -> bool:
    """Whether a healthy server's error, on a request with a grammar, is how vLLM says that llguidance gave up."""
    return any(words in fault.detail for words in _GRAMMAR_ERRORS)


def sample_from(answer: dict[str, Any], request: SampleRequest, version: int | None, experts: int) -> Sample:
    """Without a `version` for the whole reply, each token has the one that vLLM reports."""
    (choice,) = answer["choices"]
    tokens, entries = choice["token_ids"] or [], (choice["logprobs"] or {}).get("content") or []
    versions = [version] * len(tokens) if version is not None else _versions(choice.get("weight_versions") or [])
    if choice["finish_reason"] not in ("stop", "length") or not len(tokens) == len(entries) == len(versions) > 0:
        raise (EngineLost if choice["finish_reason"] == "abort" else Fault)(
            "engine",
            f"vLLM ended a reply as {choice['finish_reason']!r}, with {len(tokens)} tokens, "
            f"{len(entries)} log-probabilities and {len(versions)} versions",
        )
    if request.media and (read := answer["usage"]["prompt_tokens"]) != len(request.prompt):
        raise Fault("engine", f"vLLM made {read} tokens of a prompt with images that has {len(request.prompt)}")
    routed = NO_EXPERTS
    if request.experts_from is not None and choice.get("routed_experts"):
        routed = _routed_experts(choice["routed_experts"], experts)
        if len(routed) != (wanted := len(request.prompt) - request.experts_from + len(tokens) - 1):
            raise Fault("engine", f"vLLM reported experts for {len(routed)} tokens, not {wanted}")
    cached = ((answer.get("usage") or {}).get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    logprobs = floats(entry["logprob"] for entry in entries)
    if min(logprobs) <= _NOT_FINITE:
        raise Fault("engine", "the model's logits are not finite")
    finish: Literal["stop", "length"] = "stop" if tokens[-1] in request.stop_tokens else "length"
    top = [_likeliest(entry, request.top_logprobs) for entry in entries] if request.top_logprobs else []
    return Sample(ints(tokens), logprobs, ints(versions), finish, cached, routed, top_logprobs=top)


def _likeliest(entry: dict[str, Any], count: int) -> list[tuple[int, float]]:
    """Leave out the tokens that a mask forbids."""
    listed = [(each["token_id"], each["logprob"]) for each in entry["top_logprobs"] if each["logprob"] > _NOT_FINITE]
    return sorted(listed, key=lambda pair: -pair[1])[:count]


def _routed_experts(encoded: str, experts: int) -> RoutedExperts:
    """vLLM sends a .npy file of [tokens, layers, experts per token]."""
    chosen = np.load(io.BytesIO(base64.b64decode(encoded)), allow_pickle=False)
    return RoutedExperts.from_bytes(len(chosen), chosen.astype("u1" if experts <= 256 else "<u2").tobytes())


def _versions(spans: list[dict[str, Any]]) -> list[int]:
    if not all(span["version"].isdecimal() for span in spans):
        raise WeightsGone("engine", "vLLM was restarted, and has lost its pushed weights")
    return [int(span["version"]) for span in spans for _ in range(span["start"], span["end"])]
