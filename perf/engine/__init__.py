"""The embedded engine beside vLLM's CPU build and llama.cpp: `python -m perf.engine --json`.

Each engine has all cores, and samples from SmolLM2-135M-Instruct at temperature 1, with weights and KV cache in
float32. It returns each token's log-probability. No token stops a reply, so that all engines write as many tokens.

    demo       the requests of one of the demo's first steps: 5 tasks of `shell:train`, with 8 rollouts each
    preamble   4 such tasks with 8 rollouts each, of two turns, behind a system message of 4,000 tokens

A workload starts on a warm engine with an empty prefix cache, and the best of `--repeats` times counts. Each peer runs
under several settings, of which the fastest counts. `speedup_vs_best_peer` is its time over the embedded engine's.
`logprob_gap` is the largest difference from transformers' own forward run, over one rollout of each task.

It needs the `vllm` environment of `make test-long`, and micromamba, which installs llama.cpp from conda-forge.
"""
