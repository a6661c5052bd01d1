"""The body and the answer of vLLM's token route, `/inference/v1/generate`."""

import base64
import io
from typing import Any

import numpy as np

from clawtree.core.errors import EngineLost, Fault
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.tokens import floats, ints

ROUTE = "/inference/v1/generate"
_NOT_FINITE = -9999


class WeightsGone(EngineLost): ...


def request_body(request: SampleRequest, model: str) -> dict[str, Any]:
    """No seed is sent: one takes a request off the batched sampler, and ends the CPU back end."""
    sampling = {
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "stop_token_ids": sorted(request.stop_tokens),
        "ignore_eos": True,
        "detokenize": False,
        "logprobs": 0,
        "routed_experts_prompt_start": request.experts_from or 0,
    }
    return {"model": model, "token_ids": request.prompt.tolist(), "sampling_params": sampling}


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
    rows: list[bytes] = []
    if request.experts_from is not None and choice.get("routed_experts"):
        chosen = np.load(io.BytesIO(base64.b64decode(choice["routed_experts"])), allow_pickle=False)
        rows = [row.tobytes() for row in chosen.astype("u1" if experts <= 256 else "<u2")]
        if len(rows) != (wanted := len(request.prompt) - request.experts_from + len(tokens) - 1):
            raise Fault("engine", f"vLLM reported experts for {len(rows)} tokens, not {wanted}")
    cached = ((answer.get("usage") or {}).get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    logprobs = floats(entry["logprob"] for entry in entries)
    if min(logprobs) <= _NOT_FINITE:
        raise Fault("engine", "the model's logits are not finite")
    return Sample(
        ints(tokens), logprobs, ints(versions), "stop" if tokens[-1] in request.stop_tokens else "length", cached, rows
    )


def _versions(spans: list[dict[str, Any]]) -> list[int]:
    if not all(span["version"].isdecimal() for span in spans):
        raise WeightsGone("engine", "vLLM was restarted, and has lost its pushed weights")
    return [int(span["version"]) for span in spans for _ in range(span["start"], span["end"])]
