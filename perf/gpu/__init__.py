"""The single-GPU benchmarks, on random weights, with no network and no Ray: `python -m perf.gpu`.

forest     Speed-up, tokens per second and MFU on 16 full-length rollouts, with activation checkpointing. It fails
               when the gradients differ by 0.1, or in float32 by 1e-4.
    memory     A step's measured memory beside the estimate of `train --check`, in full and with LoRA.
    engine     The embedded engine's prefill and decoding, for 64 requests behind a preamble of 12,000 tokens.
    gap        The difference between the engine's and the learner's log-probabilities. It fails at a mean of 0.25.
               Random weights give flat distributions, so a trained model's gap is larger.
    attention  Each kernel's error and TFLOP/s on one layer. It fails when a kernel raises or is wrong.
    tests      The CUDA tests that need no Ray.

MFU counts the forest's matrix products once forward and twice backward, over the rate of large products in the same
run, which is below a datasheet's peak.
"""
