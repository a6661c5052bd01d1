"""Process 1 of a container whose agent is root too. It shields itself from that agent, and then runs init.py."""

import ctypes
import os
import runpy
import signal

PR_SET_DUMPABLE = 4

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only the signals that it has handlers for.
    os.setresgid(0, 0, 1)  # No other process may set the limits of one whose group ids differ.
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    runpy.run_path(os.path.join(os.path.dirname(__file__), "init.py"), run_name="__main__")
