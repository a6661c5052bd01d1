"""How many rollouts the curriculum saves where four tasks of five teach nothing: `python -m perf.curriculum`.

A tiny model is trained by the real buffer, curriculum, verifier and trainer, in one process. Each seed is trained in
the plain order, and then with the curriculum and otherwise the same settings, up to the first run's best score.
"""
