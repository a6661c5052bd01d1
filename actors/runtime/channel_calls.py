"""Calls of a hosted object's methods over a channel. Values are pickled, as they are for a Ray call."""

import pickle
from functools import partial
from typing import Any, TypeVar, cast

from clawtree.actors.runtime.channel import Channel

T = TypeVar("T")


class ChannelStub:
    """A stand-in for a hosted object, like `Actor.remote`. The object answers with `call_pickled`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name)

    async def _call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        return pickle.loads(await self._channel.ask(_pickled((name, arguments, options))))


def over_channel(target: T, boundary: str) -> T:
    """Return a stand-in for an `Actor.remote` with `serve_channel`, whose calls go over one socket.

    Anything in this process comes back as it is.
    """
    import ray

    from clawtree.actors.runtime.hosting import is_remote

    if not is_remote(target):
        return target
    return cast(T, ChannelStub(Channel(cast(Any, target).serve_channel, ray.util.get_node_ip_address(), boundary)))


async def call_pickled(hosted: object, request: bytes) -> bytes:
    name, arguments, options = pickle.loads(request)
    return _pickled(await getattr(hosted, name)(*arguments, **options))


def _pickled(value: Any) -> bytes:
    from ray import cloudpickle

    return cloudpickle.dumps(value)
