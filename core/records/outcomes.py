"""The ways in which a rollout can end that a run's reports point out."""

CRASHES = ("checker", "judge", "endpoint", "renderer", "device", "harness")
"""The parts that can fail on an attempt, and work on a harmless control. That is the attempt's `end`, and a 0."""
LIMITS = {
    "length": "sampling.max_tokens, the harness's own limit or context",
    "turns": "harness.max_turns",
    "tokens": "harness.max_tokens",
    "context": "context",
    "time": "harness.timeout_s or the task's own limit",
    "output": "sandbox.output_mb",
    "memory": "sandbox.memory_mb",
    "processes": "sandbox.processes",
    "disk": "sandbox.disk_mb",
}
"""The ends at a limit, each with what sets that limit."""
SCORED_ENDS = ("finished", "exited", "repeats", *LIMITS, *CRASHES)
"""Every end but `fault`."""
