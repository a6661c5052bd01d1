"""Settings of the rollout path and of Ray."""

from dataclasses import dataclass

from clawtree.core.errors import require, require_positive


@dataclass
class RolloutSettings:
    concurrency: int = 32
    """Rollouts in flight, over all nodes."""
    retries: int = 2
    """Further tries of a rollout that faulted."""
    checker_timeout_s: float = 120

    def __post_init__(self) -> None:
        require_positive("rollouts", self, "concurrency", "checker_timeout_s")
        require(self.retries >= 0, f"rollouts.retries={self.retries} is negative; give 0 or more")


@dataclass
class RaySettings:
    address: str | None = None
    """A running cluster that this machine is part of: `auto` or HOST:PORT. Without it, Clawtree starts its own Ray."""
    dashboard: bool = True
    """Whether its own Ray serves the dashboard."""

    def __post_init__(self) -> None:
        client = "://" in (self.address or "")
        require(
            not client, f"ray.address={self.address} is a client address; run on the cluster, with ray.address=auto"
        )
