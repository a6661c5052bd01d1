import pytest

from clawtree.bench.scoring.downloads import failed_download

APT = """Err:1 http://deb.debian.org/debian bookworm InRelease
  Temporary failure resolving 'deb.debian.org'
W: Some index files failed to download. They have been ignored, or old ones used instead.
"""
PIP = """WARNING: Retrying (Retry(total=0, connect=None)) after connection broken by 'NewConnectionError': /simple/rich/
ERROR: No matching distribution found for rich
"""
NOISE = "checked a file\n" * 20


@pytest.mark.parametrize(
    ("output", "is_failure"),
    [
        (APT + "/tests/test.sh: line 9: uvx: command not found\n" + NOISE, True),
        ("error: Failed to fetch: `https://pypi.org/simple/pytest/`\n  Caused by: dns error\n", True),
        (PIP + "E ModuleNotFoundError: No module named 'rich'\n=== 1 failed in 0.1s ===\n", True),
        (APT + "E ModuleNotFoundError: No module named 'answer'\n=== 1 failed in 0.1s ===\n", False),
        (APT + NOISE, False),
        ("curl: (7) Failed to connect to localhost port 80\n", False),
        ("curl: (6) Could not resolve host: a.test\n=== 2 failed, 1 passed in 0.1s ===\n", False),
        ("/tests/test.sh: line 2: answer: command not found\n", False),
    ],
)
def test_only_a_download_that_stopped_the_tests_counts(output, is_failure):
    assert bool(failed_download(output)) == is_failure
