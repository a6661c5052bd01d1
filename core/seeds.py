"""Seeds that are the same in every process."""

import hashlib


def derive_seed(*parts: object) -> int:
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
