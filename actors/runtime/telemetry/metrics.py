"""The metrics that actors export through Ray. Prometheus sees each as `ray_clawtree_NAME`, with the label `run`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from ray.util import metrics

from clawtree.actors.runtime.telemetry.status import repeat

GAUGES = {
    "rollouts": "Rollouts by state. Those scored and faulted are of the whole run.",
    "faults": "Faults of the whole run, by boundary",
    "policy_version": "The steps trained",
    "reward": "The last batch's mean score",
    "staleness": "The mean age of the last batch's tokens, in versions",
    "max_staleness": "The greatest age of the last batch's tokens, in versions",
    "logprob_gap": "The mean absolute difference between the engine's and the learner's log-probabilities",
    "forest_sharing": "The share of the last batch's tokens that the forest did not compute again",
    "cache_hit_rate": "The share of the last step's prompt tokens that came from the prefix caches",
    "train_seconds": "The last step's training",
    "push_seconds": "The last weight sync, with its checks",
}
COUNTERS = {
    "sampled_tokens": "Tokens of finished replies",
    "prompt_tokens": "Tokens of their prompts, cached ones included",
    "trained_tokens": "Sampled tokens that were trained on",
    "learner_wait_seconds": "The time that the learner has waited for a batch",
}


@dataclass(frozen=True)
class Reading:
    """The present value of one of `GAUGES` or `COUNTERS`."""

    name: str
    value: float
    """A gauge's value, or a counter's total so far."""
    labels: Mapping[str, str] = field(default_factory=dict)


def export_metrics(run: str, read: Callable[[], Iterable[Reading]]) -> None:
    """Export what `read` returns until this process ends. It runs on a thread, so no rollout pays for a metric."""
    gauges: dict[str, metrics.Gauge] = {}
    counters = {name: metrics.Counter(f"clawtree_{name}", about, ("run",)) for name, about in COUNTERS.items()}
    counted = defaultdict[str, float](float)

    def export() -> None:
        for reading in read():
            name = reading.name
            labels = {"run": run, **reading.labels}
            if name in GAUGES:
                if name not in gauges:
                    gauges[name] = metrics.Gauge(f"clawtree_{name}", GAUGES[name], tuple(labels))
                gauges[name].set(reading.value, labels)
            elif reading.value > counted[name]:
                counters[name].inc(reading.value - counted[name], labels)
                counted[name] = reading.value

    repeat(export)
