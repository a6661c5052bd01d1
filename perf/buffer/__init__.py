"""The CPU that a run's single processes take, when 20,000 rollouts of 100 s each bring 200 a second.

- The driver runs a real `train`, with the real buffer, log writers and Learner, and an fsync for every rollout.
- 304 real rollout workers, each under a node's name of its own, hold 20,000 assignments. Their rollouts have Claude
  Code's shape, and end at a steady pace. Their calls are saved as they go. No sandbox, proxy or engine runs.
- The learner's two ranks decode each batch of 1,024 rollouts, and train no model.
- `--fraction` slows the rollouts, the workers' polls and the driver's indexing alike. A process's `cores` is its CPU
  time per rollout, read from the kernel, times 200 a second. That scales its idle cost up too, so it errs high.
"""
