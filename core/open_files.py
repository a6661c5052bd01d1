"""The limit on open files, whose usual default of 1,024 is too low for hundreds of rollouts."""

import resource

from clawtree.core.errors import require

PREFERRED_LIMIT = 65_536
_RESERVE = 256
"""The files that a process needs for itself."""


def allow_open_files(count: int = 0, holder: str = "Clawtree") -> None:
    """Raise this process's limit, and refuse if `count` more cannot be had."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = count + _RESERVE
    ceiling = max(needed, PREFERRED_LIMIT) if hard == resource.RLIM_INFINITY else hard
    require(
        needed <= ceiling,
        f"{holder} needs {needed} open files, and the hard limit is {ceiling}; raise it with "
        f"`ulimit -n {PREFERRED_LIMIT}` before Ray starts, or lower rollouts.concurrency or sandbox.slots",
    )
    if soft != resource.RLIM_INFINITY:
        wanted = min(ceiling, max(needed, PREFERRED_LIMIT))
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
