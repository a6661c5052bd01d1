"""What a full-size batch of each GPU recipe takes of the head's and the learner's memory.

- The head holds `max_staleness` + 1 batches in the buffer, two copies in Ray's object store, and the learner's. Each
  is measured by itself, and they are added. Ray's own processes come on top.
- `learner_peak_gb` is the estimate of `train --check` for the fullest pass of the real plan, and `estimate_gb` that
  for the worst possible pass.
- `busy` is the ranks' mean cost over that of each pass's slowest rank, by the planner's own cost of a token.
- `over_least` is the passes over the least possible: the forest's tokens in full passes on all ranks.
"""
