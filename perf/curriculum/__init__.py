"""How many rollouts the curriculum saves where four tasks of five teach nothing: `python -m perf.curriculum`.

A tiny model is trained by the real buffer, curriculum, verifier and trainer, in one process. Each seed is trained with
and without the curriculum, until its held-out score reaches the same target.
"""
