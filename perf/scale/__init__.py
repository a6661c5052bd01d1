"""What a full-size batch of each GPU recipe takes of the head's and the learner's memory.

- The head holds `max_staleness` + 1 batches in the buffer, two copies in Ray's object store, and the learner's. Each
  is measured by itself, and they are added. Ray's own processes come on top.
- `learner_peak_gb` is the estimate of `train --check` for the fullest pass of the real plan, and `estimate_gb` that
  for the worst possible pass.
- `busy` is low on OpenClaw's trees, in which every turn is a leaf, since ranks are padded with empty passes.
"""
