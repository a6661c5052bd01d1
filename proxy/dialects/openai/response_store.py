"""The responses that one API key has been given, for `previous_response_id`, `item_reference` and retrieval."""

from collections import OrderedDict

import orjson

from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json, optional, required
from clawtree.proxy.dialects.openai.responses_input import input_items

ROLLOUT_BYTES = 32 << 20
SHARED_KEY_BYTES = 256 << 20
_ENTRY_BYTES = 200
_WHY_MISSING = "it was not stored for this key, or was dropped to make room"


class ResponseStore:
    """A cache of items by id, which drops the least recently used. A response's entry is its input, and then itself.

    It is no `cachetools.LRUCache`, which would refuse a response that is larger than the whole capacity. The newest
    response must always stay, since the next request builds on it.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._used_bytes = 0
        self._entries: OrderedDict[str, bytes] = OrderedDict()

    def resolve(self, body: Json) -> Json:
        """Return the body, with its whole history in `input`."""
        items: list[Json] = []
        if previous := optional(body, "previous_response_id", ""):
            *asked, response = self._recall("previous_response_id", previous, of_response=True)
            items += [*asked, *response["output"]]
        room = self._capacity_bytes
        for item in input_items(body):
            if not _is_reference(item):
                items.append(item)
                continue
            item_id = required(item, "id", str)
            items += self._recall("item_reference", item_id, of_response=False)
            room -= len(self._entries[item_id])
            if room < 0:  # A short body could otherwise repeat one long item without bound.
                raise ApiError("too_large", f"the items referred to exceed {self._capacity_bytes >> 20} MB")
        return body | {"input": items}

    def retrieve(self, response_id: str) -> Json:
        if not self._holds(response_id, of_response=True):
            raise ApiError("not_found", f"the response {response_id[:100]} is not found: {_WHY_MISSING}")
        return self._use(response_id)[-1]

    def keep(self, items: list[Json], response: Json) -> None:
        """Store a response, and the input items that it answered. The newest stays, whatever its size."""
        for item in response["output"]:
            self._add(item["id"], [item])
        self._add(response["id"], [*items, response])
        while self._used_bytes > self._capacity_bytes and len(self._entries) > len(response["output"]) + 1:
            _, dropped = self._entries.popitem(last=False)
            self._used_bytes -= len(dropped) + _ENTRY_BYTES

    def _add(self, key: str, items: list[Json]) -> None:
        self._entries[key] = orjson.dumps(items)
        self._used_bytes += len(self._entries[key]) + _ENTRY_BYTES

    def _recall(self, field: str, key: str, of_response: bool) -> list[Json]:
        if not self._holds(key, of_response):
            raise ApiError(
                "invalid",
                f"`{field}` names {key[:100]}, which is not found: {_WHY_MISSING}; "
                "send the whole conversation in `input`",
            )
        return self._use(key)

    def _holds(self, key: str, of_response: bool) -> bool:
        return key in self._entries and key.startswith("resp_") == of_response

    def _use(self, key: str) -> list[Json]:
        self._entries.move_to_end(key)
        return orjson.loads(self._entries[key])


def _is_reference(item: Json) -> bool:
    """Return whether an item refers to a stored one. A reference may leave out its type."""
    return item.get("type") == "item_reference" or (not item.get("type") and "id" in item and "role" not in item)
