"""Sampling over a channel between a proxy replica and an engine."""

from typing import Any

from clawtree.actors.runtime.channel import Channel, Invite, answer_requests
from clawtree.core.records.rollout import Media
from clawtree.core.records.routed_experts import RoutedExperts
from clawtree.core.records.token_masks import TokenMasks
from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample, Sampler, SampleRequest


class SampleChannel:
    """The replica's end of the channel."""

    def __init__(self, invite: Invite, host: str) -> None:
        self._channel = Channel(invite, host, "engine")

    async def sample(self, request: SampleRequest) -> Sample:
        fields = vars(request) | {"prompt": request.prompt.tobytes(), "stop_tokens": list(request.stop_tokens)}
        fields["media"] = [vars(each) for each in request.media]
        return _sample_from(await self._channel.ask(fields))


async def serve_channel(engine: Sampler, host: str, port: int, secret: bytes) -> None:
    """Run the engine's end of the channel, until the connection ends."""

    async def respond(fields: dict[str, Any]) -> dict[str, Any]:
        return _fields_of(await engine.sample(_request_from(fields)))

    await answer_requests(respond, "engine", host, port, secret)


def _request_from(fields: dict[str, Any]) -> SampleRequest:
    fields.update(prompt=ints(fields["prompt"]), stop_tokens=frozenset(fields["stop_tokens"]))
    fields.update(media=[Media(**each) for each in fields["media"]])
    return SampleRequest(**fields)


def _fields_of(sample: Sample) -> dict[str, Any]:
    arrays = {name: getattr(sample, name).tobytes() for name in ("tokens", "logprobs", "versions")}
    fields = vars(sample) | arrays | {"experts": [len(sample.experts), sample.experts.tobytes()]}
    if sample.masks:
        fields["masks"] = [sample.masks.table, sample.masks.indices.tobytes()]
    return fields


def _sample_from(fields: dict[str, Any]) -> Sample:
    fields.update(tokens=ints(fields["tokens"]), logprobs=floats(fields["logprobs"]), versions=ints(fields["versions"]))
    fields.update(experts=RoutedExperts.from_bytes(*fields["experts"]))
    fields.update(top_logprobs=[list(map(tuple, top)) for top in fields["top_logprobs"]])
    if fields["masks"]:
        table, indices = fields["masks"]
        fields.update(masks=TokenMasks(table, ints(indices)))
    return Sample(**fields)
