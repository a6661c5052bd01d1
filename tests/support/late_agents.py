"""Holding up the start of Ray's agents, as a busy machine or a network disk does."""

import os

_SITE_CUSTOMIZE = """
import os, sys, time

if any(word.endswith(("dashboard/agent.py", "runtime_env/agent/main.py")) for word in sys.orig_argv[:3]):
    open(f"{folder}/held-{{os.getpid()}}", "w").close()
    raylet = os.getppid()
    while not os.path.exists("{folder}/released"):
        if os.getppid() != raylet:
            os._exit(1)
        time.sleep(0.05)
"""


class LateAgents:
    """The agents of the next Ray to start wait before their first import, until `release`."""

    def __init__(self, folder, monkeypatch):
        self._folder = folder
        (folder / "sitecustomize.py").write_text(_SITE_CUSTOMIZE.format(folder=folder))
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    def held(self):
        return len(list(self._folder.glob("held-*")))

    def release(self):
        (self._folder / "released").touch()
