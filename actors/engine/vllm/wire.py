"""The body and the answer of vLLM's token route, `/inference/v1/generate`."""

import base64
import io
from typing import Any, Literal

import numpy as np

from clawtree.core.errors import EngineLost, Fault
from clawtree.core.records.image_layout import ImageLayout
from clawtree.core.records.routed_experts import NO_EXPERTS, RoutedExperts
from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.storage.images import data_url

ROUTE = "/inference/v1/generate"
_NOT_FINITE = -9999
_GRAMMAR_ERRORS = ("Grammar error", "Invalid grammar specification", "Internal server error")
"""The last is all that vLLM says of a request that it ended itself, as it does when the grammar rejects a token."""


class WeightsGone(EngineLost):
    """The server has been restarted by someone else, and no longer holds the learner's weights."""


def request_body(request: SampleRequest, model: str) -> dict[str, Any]:
    """Return a request's body. It has no seed, which would bypass the batched sampler and crash the CPU back end."""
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
    if request.top_p < 1:
        sampling["top_p"] = request.top_p
    if request.top_k:
        sampling["top_k"] = request.top_k
    if request.grammar:
        sampling["structured_outputs"] = {"grammar": request.grammar}
    return {"model": model, "token_ids": request.prompt.tolist(), "sampling_params": sampling}


def image_fields(request: SampleRequest, layout: ImageLayout) -> dict[str, Any]:
    """Return the fields of a request with images. vLLM takes one placeholder for each, and expands it itself."""
    tokens = request.prompt.tolist()
    for media in reversed(request.media):
        start = media.start
        stop = media.start + media.length
        if layout.square:  # vLLM also writes the token on both sides of the image, and a tag behind the first.
            distance_to_opening = tokens[start - 1 :: -1].index(tokens[stop])
            start -= 1 + distance_to_opening
            stop += 1
        tokens[start:stop] = [layout.token]
    if request.prompt[: request.media[-1].start].count(layout.token) != sum(each.length for each in request.media[:-1]):
        raise Fault("engine", "an earlier reply holds the image placeholder, where vLLM would put the next image")
    parts = []
    for media in request.media:
        file = io.BytesIO()
        layout.scaled(media, request.images[media.hash]).save(file, "PNG", compress_level=1)
        parts.append({"type": "image_url", "url": data_url(file.getvalue()), "uuid": f"{media.hash}-{media.length}"})
    return {"token_ids": tokens, "content_parts": parts}


def blames_grammar(fault: Fault) -> bool:
    """Return whether a healthy server's error, on a request with a grammar, means that llguidance gave up."""
    return any(words in fault.detail for words in _GRAMMAR_ERRORS)


def sample_from(answer: dict[str, Any], request: SampleRequest, version: int | None, experts: int) -> Sample:
    """Return the sample in vLLM's answer. Without a `version` for the whole reply, each token has the one reported."""
    (choice,) = answer["choices"]
    tokens = choice["token_ids"] or []
    entries = (choice["logprobs"] or {}).get("content") or []
    versions = [version] * len(tokens) if version is not None else _versions(choice.get("weight_versions") or [])
    if choice["finish_reason"] not in ("stop", "length") or not len(tokens) == len(entries) == len(versions) > 0:
        error = EngineLost if choice["finish_reason"] == "abort" else Fault
        raise error(
            "engine",
            f"vLLM ended a reply as {choice['finish_reason']!r}, with {len(tokens)} tokens, "
            f"{len(entries)} log-probabilities and {len(versions)} versions",
        )
    if request.media:
        read = answer["usage"]["prompt_tokens"]
        if read != len(request.prompt):
            raise Fault("engine", f"vLLM made {read} tokens of a prompt with images that has {len(request.prompt)}")
    routed = NO_EXPERTS
    if request.experts_from is not None and choice.get("routed_experts"):
        routed = _routed_experts(choice["routed_experts"], experts)
        wanted = len(request.prompt) - request.experts_from + len(tokens) - 1
        if len(routed) != wanted:
            raise Fault("engine", f"vLLM reported experts for {len(routed)} tokens, not {wanted}")
    usage = answer.get("usage") or {}
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    logprobs = floats(entry["logprob"] for entry in entries)
    if min(logprobs) <= _NOT_FINITE:
        raise Fault("engine", "the model's logits are not finite")
    finish: Literal["stop", "length"] = "stop" if tokens[-1] in request.stop_tokens else "length"
    top = [_likeliest(entry, request.top_logprobs) for entry in entries] if request.top_logprobs else []
    return Sample(
        ints(tokens), logprobs, ints(versions), finish, cached_tokens=cached, experts=routed, top_logprobs=top
    )


def _likeliest(entry: dict[str, Any], count: int) -> list[tuple[int, float]]:
    """Return the likeliest tokens at one place, leaving out those that a mask forbids."""
    listed = [(each["token_id"], each["logprob"]) for each in entry["top_logprobs"] if each["logprob"] > _NOT_FINITE]
    return sorted(listed, key=lambda pair: -pair[1])[:count]


def _routed_experts(encoded: str, experts: int) -> RoutedExperts:
    """Decode the routed experts, which vLLM sends as a .npy file of [tokens, layers, experts per token]."""
    chosen = np.load(io.BytesIO(base64.b64decode(encoded)), allow_pickle=False)
    return RoutedExperts.from_bytes(len(chosen), chosen.astype("u1" if experts <= 256 else "<u2").tobytes())


def _versions(spans: list[dict[str, Any]]) -> list[int]:
    """Return each token's policy version, from the spans that vLLM reports."""
    if not all(span["version"].isdecimal() for span in spans):
        raise WeightsGone("engine", "vLLM was restarted, and has lost the learner's weights")
    return [int(span["version"]) for span in spans for _ in range(span["start"], span["end"])]
