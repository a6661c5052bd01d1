"""The table of losses. To ship another, add its file to this folder and its line here."""

from typing import Any

from clawtree.core.errors import require
from clawtree.core.registry import Entry, Registry
from clawtree.trainer.losses.loss import Loss

LOSSES: Registry[Any] = Registry(
    "algorithm.loss",
    {
        "clipped": "clawtree.trainer.losses.clipped:CLIPPED",
        "cispo": "clawtree.trainer.losses.cispo:CISPO",
        "dppo": "clawtree.trainer.losses.dppo:DPPO",
    },
)


def load_loss(entry: Entry[Any]) -> Loss:
    """Load an entry: a `Loss`, or a plain function from `LossInputs` to each token's loss."""
    loaded = entry.load()
    if isinstance(loaded, Loss):
        return loaded
    require(callable(loaded), f"algorithm.loss={entry.source} is not a function; name one")
    return Loss(loaded)
