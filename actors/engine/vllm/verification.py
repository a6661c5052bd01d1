"""The proof that a push took effect in vLLM's workers."""

import re
from collections.abc import Mapping, Sequence

from clawtree.actors.engine.weights import Checksums


def proven(
    sent: Checksums, sent_before: Checksums, held: Sequence[Checksums], held_before: Sequence[Checksums]
) -> Checksums:
    """The checksums of the tensors that the workers, whose digests are `held`, can be seen to have taken.

    vLLM fuses, splits and packs tensors, so its digests never equal the learner's. But where a layer's tensors
    differ from the last push, the workers' own tensors of that layer must differ too. A small
    change may lie in one worker's part alone, but the first push must reach all.
    """
    each = [set(map(_layer, _changed(now, before))) for now, before in zip(held, held_before, strict=True)]
    moved = set.union(*each) if sent_before else set.intersection(*each)
    stuck = {name for name in _changed(sent, sent_before) if _layer(name) not in moved}
    return {name: value for name, value in sent.items() if name not in stuck}


def _changed(now: Mapping[str, int], before: Mapping[str, int]) -> list[str]:
    return [name for name, value in now.items() if before.get(name) != value]


def _layer(name: str) -> str:
    found = re.search(r"\.(\d+)\.", name)
    return found[1] if found else ""
