"""The limit on open files, whose usual default of 1,024 is too low for hundreds of rollouts."""

import resource

from clawtree.core.errors import require

ROOMY = 65_536
_OF_ITS_OWN = 256


def allow_open_files(count: int = 0, holder: str = "Clawtree") -> None:
    """Raise this process's limit, and refuse if `count` more cannot be had."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = count + _OF_ITS_OWN
    ceiling = max(needed, ROOMY) if hard == resource.RLIM_INFINITY else hard
    require(
        needed <= ceiling,
        f"{holder} needs {needed} open files, and the hard limit is {ceiling}; raise it with `ulimit -n {ROOMY}` "
        "before Ray starts, or lower rollouts.concurrency or sandbox.slots",
    )
    if soft != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(ceiling, max(needed, ROOMY))), hard))
