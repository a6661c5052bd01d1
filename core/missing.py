"""Advice for a program that fails in a sandbox because it lacks a package that the user has outside."""

import re

_MISSING_MODULE = re.compile(r"No module named '?[\w.]+'?\Z")


def module_advice(output: str) -> str:
    """Return what to add to output that ends in Python's error for a missing module, or else the empty string."""
    if not _MISSING_MODULE.search(output.rstrip()[-300:]):
        return ""
    return (
        "; a sandbox has its image's Python or /usr/bin/python3, and not your virtual environment, "
        "so list packages in the task's requirements.txt or under the harness's `pip`"
    )
