"""Seeds that are the same in every process."""

import hashlib


def derive_seed(*parts: object) -> int:
    """Return a 63-bit seed that depends only on the text of `parts`. Python's `hash` differs between processes."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
