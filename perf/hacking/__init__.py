"""Whether the reward-hacking monitor names a hole in time, stays quiet on honest work, and is cheap.

`python -m perf.hacking` has two parts, and `--only` picks one:

- `planted` runs `train` with the default monitor on tasks that have a hole, which a tiny model learns to use.
- `solutions` puts the solutions of `clawtree-bench` and of the demo before the monitor, with no budget.
"""
