"""The base of the buffers that answer clients: it remembers the outcome of each stored rollout."""

from typing import Any

from cachetools import FIFOCache

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.core.records.outline import Outline
from clawtree.proxy.outside.receipt import Receipt

MAX_RECEIPTS = 100_000


class ReceiptBuffer(RolloutBuffer):
    """A `RolloutBuffer` with the receipts of the latest rollouts, so that a reward can be repeated after a kill."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._receipts: FIFOCache[str, Receipt] = FIFOCache(MAX_RECEIPTS)
        super().__init__(*arguments, **options)

    async def find_receipt(self, rollout_id: str) -> Receipt | None:
        return self._receipts.get(rollout_id)

    def _count(self, rollout: Outline) -> None:
        super()._count(rollout)
        self._receipts[rollout.id] = Receipt(
            rollout.id, rollout.call_count, rollout.score, rollout.fault, rollout.end, rollout.detail
        )
