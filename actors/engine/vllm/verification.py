"""Verifying that a weight sync took effect in vLLM's workers."""

import re
from collections.abc import Mapping, Sequence

from clawtree.actors.engine.weights import Checksums


def verified_checksums(
    sent: Checksums, sent_before: Checksums, held: Sequence[Checksums], held_before: Sequence[Checksums]
) -> Checksums:
    """Return the checksums of those sent tensors that the workers, whose digests are `held`, are seen to have taken.

    vLLM fuses, splits and packs tensors, so its digests never equal the learner's. But where a layer's tensors differ
    from the last weight sync, the workers' own tensors of that layer must differ too. A small change may lie in one
    worker's shard alone, but the first sync must reach all workers.

    For example, `layers.3.q_proj` was sent with a new checksum. It is returned if `layers.3.qkv_proj` has a new digest.
    If nothing in layer 3 has, it is left out, and the learner stops the run.
    """
    changed_by_worker = [set(map(_layer, _changed(now, before))) for now, before in zip(held, held_before, strict=True)]
    changed_layers = set.union(*changed_by_worker) if sent_before else set.intersection(*changed_by_worker)
    stuck = {name for name in _changed(sent, sent_before) if _layer(name) not in changed_layers}
    return {name: value for name, value in sent.items() if name not in stuck}


def _changed(now: Mapping[str, int], before: Mapping[str, int]) -> list[str]:
    return [name for name, value in now.items() if before.get(name) != value]


def _layer(name: str) -> str:
    """Return the number of a tensor's layer, or an empty text for a tensor outside the layers."""
    found = re.search(r"\.(\d+)\.", name)
    return found[1] if found else ""
