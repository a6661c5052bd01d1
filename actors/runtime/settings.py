"""Settings of Ray."""

from dataclasses import dataclass

from clawtree.core.errors import require


@dataclass
class RaySettings:
    address: str | None = None
    """A running cluster that this machine is part of: `auto` or HOST:PORT. Without it, Clawtree starts its own Ray,
    unless an evaluation is [small](evaluation.md#small-evaluations). With `local`, it always does."""
    dashboard: bool = True
    """Whether its own Ray serves the dashboard, which starts when it is first opened."""
    metrics_port: int | None = None
    """Where its own Ray serves [metrics](monitoring.md#prometheus-and-grafana), on loopback.
    The default is any free port."""

    def __post_init__(self) -> None:
        client = "://" in (self.address or "")
        require(
            not client, f"ray.address={self.address} is a client address; run on the cluster, with ray.address=auto"
        )
        require(
            self.metrics_port is None or 1024 <= self.metrics_port < 65536,
            f"ray.metrics_port={self.metrics_port} is out of range; give a number from 1024 to 65535",
        )
        require(
            not self.metrics_port or self.address in (None, "local"),
            "ray.metrics_port cannot change a running cluster; give `ray start` --metrics-export-port instead",
        )
