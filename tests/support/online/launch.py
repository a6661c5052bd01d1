"""`launch.py BENCHMARK real|stand_in [SCRIPT ARGUMENTS]`: prepares an interpreter as that benchmark's."""

import runpy
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    _, benchmark, mode, *rest = sys.argv
    sys.path[:0] = [str(Path.cwd()), str(Path(__file__).parents[3])]
    getattr(import_module(f"tests.support.online.{benchmark}"), mode)()
    sys.argv = [word for word in rest if word != "-I"]
    runpy.run_path(sys.argv[0], run_name="__main__")
