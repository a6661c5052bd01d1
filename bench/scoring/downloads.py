"""Recognising tests that download their own tools, and a run in which that failed."""

import re

_DOWNLOADS = re.compile(
    r"^[^#\n]*\b(?:(?:apt-get|apt|apk|dnf|yum|pip3?|npm|uv) +(?:-\S+ +)*(?:install|add)(?!.*--no-index)|uvx|git +clone"
    r"|(?:curl|wget)\b.*https?://(?!localhost|127\.))\b",
    re.MULTILINE,
)
_FAILURE = re.compile(
    r"Could(?: not|n't) resolve (?:host|proxy|')|Temporary failure (?:resolving|in name resolution)"
    r"|unable to resolve host address|Failed to (?:fetch|download)\b|Could not fetch URL|fatal: unable to access"
    r"|Retrying \(Retry\(total=0|npm (?:ERR!|error) (?:network|code E(?:AI_AGAIN|NOTFOUND|CONN\w+|TIMEDOUT|50\d))"
    r"|curl: \((?:7|28|35|52|56)\)(?!.*(?:localhost|127\.0\.0\.1))|curl: \(22\).*error: (?:403|429|5\d\d)"
)
"""What apt, curl, wget, pip, uv, git and npm print when a server is out of reach."""
_TESTS_RAN = re.compile(
    r"\b\d+ (?:passed|failed|passing|failing|errors? in)\b|test (?:session|process) starts|^Ran \d+ tests?\b"
    r"|^(?:--- )?(?:PASS|FAIL)(?:ED)?\b",
    re.MULTILINE,
)
_MISSING_TOOL = re.compile(r": (?:command )?not found|No module named|Failed to spawn")
_NOT_INSTALLED = re.compile(r"No matching distribution found for (\w+)")
_LAST_LINES = 10


def downloads(script: str) -> bool:
    """Return whether a shell script downloads something."""
    return bool(_DOWNLOADS.search(script))


def failed_download(output: str) -> str:
    """Return the line of the tests' output that reports a failed download, if the tests could not run for that.

    A failure that did no harm does not count, such as `apt-get update` before tests whose tools the image has.
    """
    failure = _FAILURE.search(output)
    if failure is None:
        return ""
    rest = output[output.rfind("\n", 0, failure.start()) + 1 :]
    lacks_package = any(f"No module named '{name}'" in rest for name in set(_NOT_INSTALLED.findall(rest)[:20]))
    if _TESTS_RAN.search(output) and not lacks_package:
        return ""
    ending = "\n".join(rest.rstrip().rsplit("\n", _LAST_LINES)[-_LAST_LINES:])
    stopped = _MISSING_TOOL.search(rest) or _FAILURE.search(ending)
    return rest.partition("\n")[0].strip()[:300] if stopped else ""
