"""Starting the workers of Clawtree's own Ray as forks of a process that has already made their imports.

Ray starts each actor in a new interpreter, and imports take nearly all of that start: 2 CPU seconds for a proxy, and
7 for an engine. A fork takes milliseconds, and shares the memory of those imports.

    raylet ──runs──▶ launcher.py ──asks──▶ fork server ──forks──▶ buffer, proxy, sandboxes, ...
                                              └──forks──▶ fork server with PyTorch ──forks──▶ engine, learner

Each actor is still a process of its own, which dies, hangs and is replaced alone. A worker that no server forks
starts in Ray's usual way.
"""
