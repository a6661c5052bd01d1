"""The forest against merged chains, one sequence per call and TRL: `python -m perf.tree`.

- Workload: a 1,500-token preamble, 4 tasks of 90 tokens, 8 rollouts each, and 13 turns that add 740 tokens, half of
  them sampled. The model is a random Qwen3 with hidden size 512, 4 layers and a vocabulary of 2,048. `--scale 8` gives
  ClawGym's full length and Qwen3-8B's width. `--model hybrid` has Qwen3.5's layers, and in `--shape openclaw` every
  turn is a leaf.
- Times cover forward and backward, and for the forest also building and planning it. Only the head is recomputed,
  unless `--recompute` is given. One sequence per call is timed on 2 of the 32 rollouts.
- A teacher is timed on the forward run alone, against chains.
- The baselines use the same model and chunked head, with no mask, and the fastest of transformers' attentions.
- FLOPs are those of the matrix products, with attention counted for unmasked pairs only.
- TRL gets the first token budget, in steps of a tenth, at which it takes at least the forest's memory.
- Each gradient is compared with the forest's: that of the calls on their sample, and the others on the whole batch.
- Memory is the peak above the loaded model: resident memory in a fresh process, or on a GPU the allocator's peak.
"""
