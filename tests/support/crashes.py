from contextlib import suppress

import psutil


def crash_of(program):
    """A function that kills the processes with this in their name, of those that the test starts from now on."""
    earlier = set(psutil.Process().children(recursive=True))

    def crash():
        for process in set(psutil.Process().children(recursive=True)) - earlier:
            with suppress(psutil.Error):
                if program in process.name():
                    process.kill()

    return crash
