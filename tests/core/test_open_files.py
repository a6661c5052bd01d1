import subprocess
import sys

PROGRAM = """
import resource
from clawtree.core.open_files import allow_open_files
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 1000))
allow_open_files(700)
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
allow_open_files(800, "an actor")
"""


def test_the_limit_is_raised_as_far_as_it_goes_and_then_named():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert done.stdout == "1000\n"
    assert "an actor needs 1056 open files, and the hard limit is 1000; raise it with `ulimit -n" in done.stderr
