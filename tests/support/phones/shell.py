"""A stand-in phone's shell: a sandbox with the programs of `programs.py` on its PATH. Standard library only."""

import os

PROGRAMS = "getprop service screencap dumpsys uiautomator input settings ime am pm cmd param power-shell uitest aa bm"


def sandbox(folder):
    """The start of a command line. `folder` holds the phone's state and storage."""
    links = [word for name in ("bin", "lib", "lib64") for word in ("--symlink", f"usr/{name}", f"/{name}")]
    return [
        *("bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--ro-bind", "/usr", "/usr", *links),
        *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", folder, "/phone"),
        *("--bind", f"{folder}/data", "/data", "--bind", f"{folder}/sdcard", "/sdcard"),
        *("--ro-bind", os.path.dirname(__file__), "/system/lib", "--ro-bind", f"{folder}/bin", "/system/bin"),
        *("--clearenv", "--setenv", "PATH", "/system/bin:/usr/bin", "--setenv", "LANG", "C.UTF-8"),
        *("--setenv", "PYTHONPATH", "/system/lib", "--setenv", "PYTHONPYCACHEPREFIX", "/data/cache"),
    ]


def furnish(folder):
    for name in ("bin", "sdcard", "data/local/tmp"):
        os.makedirs(f"{folder}/{name}", exist_ok=True)
    for name in PROGRAMS.split():
        with open(f"{folder}/bin/{name}", "w") as file:
            file.write("#!/usr/bin/python3 -S\nimport programs\nprograms.main()\n")
        os.chmod(f"{folder}/bin/{name}", 0o755)
