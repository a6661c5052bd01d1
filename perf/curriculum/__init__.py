"""How many rollouts the curriculum saves where four tasks of five teach nothing: `python -m perf.curriculum`.

A tiny model is trained by the real buffer, curriculum, verifier and trainer, in one process. Each seed is trained in
the plain order, and then with the same settings and the curriculum, until it reaches the first run's best held-out score.
"""
