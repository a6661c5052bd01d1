"""A separate key for each model's endpoint. `prepare` reads keys from the environment, so each is set in turn."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlsplit

from clawtree.bench.scoring.settings import JUDGE_KEY_VARIABLE
from clawtree.core.chat.keys import read_key
from clawtree.core.errors import require
from clawtree.proxy.backends.endpoint import KEY_VARIABLE

VARIABLES = {"strong": "CLAWTREE_STRONG_KEY", "small": "CLAWTREE_SMALL_KEY"}
_ALL = (*VARIABLES.values(), KEY_VARIABLE, JUDGE_KEY_VARIABLE)


@contextmanager
def withholding_keys(urls: Mapping[str, str | None]) -> Iterator[dict[str, dict[str, str]]]:
    """Take all keys out of the environment, so that no process inherits one, and yield each model's variables."""
    taken = {name: os.environ.pop(name) for name in _ALL if name in os.environ}
    try:
        servers = {urlsplit(url).netloc for side, url in urls.items() if url and VARIABLES[side] not in taken}
        require(
            len(servers) < 2 or not taken.get(KEY_VARIABLE),
            f"{KEY_VARIABLE} would be sent to two servers; set {' and '.join(VARIABLES.values())} in its place",
        )
        judge = {JUDGE_KEY_VARIABLE: taken.get(JUDGE_KEY_VARIABLE, "")}
        variables = {}
        for side, url in urls.items():
            key = _key(VARIABLES[side], taken) if url else ""
            variables[side] = judge | {KEY_VARIABLE: key}
        yield variables
    finally:
        for name in _ALL:
            os.environ.pop(name, None)
        os.environ.update(taken)


@contextmanager
def setting_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables until the context ends."""
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)


def _key(variable: str, taken: Mapping[str, str]) -> str:
    return read_key(variable if variable in taken else KEY_VARIABLE, taken)
