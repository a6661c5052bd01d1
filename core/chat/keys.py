"""Keys and tokens from the environment, which go into HTTP headers."""

import os
from collections.abc import Mapping

from clawtree.core.errors import require


def read_key(variable: str, environment: Mapping[str, str] = os.environ) -> str:
    """Return the key in a variable, without the line end that a file leaves on it. Empty if it is not set."""
    key = environment.get(variable, "").strip()
    require_plain_key(variable, key)
    return key


def require_plain_key(variable: str, key: str) -> None:
    plain = key.isascii() and key.isprintable()
    require(plain, f"{variable} holds a line break or another odd character; set it to the key alone")
