"""Runs init.py as process 1 of a container whose agent is root too, and so could otherwise trace or interrupt it."""

import ctypes
import os
import runpy
import signal

PR_SET_DUMPABLE = 4

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only the signals that it has handlers for.
    runpy.run_path(os.path.join(os.path.dirname(__file__), "init.py"), run_name="__main__")
