"""Dividing a test's cases between CI and `make test-long`."""

import pytest


def long_except(cases, *in_ci):
    """Mark as `long` all the cases but `in_ci`. A case with several arguments is a tuple."""
    assert set(in_ci) <= set(cases)
    marked = []
    for case in cases:
        arguments = case if isinstance(case, tuple) else (case,)
        marks = [] if case in in_ci else [pytest.mark.long]
        marked.append(pytest.param(*arguments, marks=marks))
    return marked
