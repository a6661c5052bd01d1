"""Codes from the person's authenticator app (RFC 6238), which a chat model can pass on but not make up."""

import base64
import hmac
import time

from clawtree.core.errors import InputError, require

SECRET_VARIABLE = "CLAWTREE_ASSISTANT_TOTP"
PERIOD_S = 30
PERIODS_BACK = 2
"""A code has to pass through a chat and a model."""
MAX_WRONG = 10


class OneTimeCodes:
    def __init__(self, secret: str) -> None:
        letters = "".join(secret.split()).rstrip("=")
        try:
            self._key = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
        except ValueError:
            raise InputError(
                f"{SECRET_VARIABLE} is not base32; make one with `head -c 20 /dev/urandom | base32`"
            ) from None
        require(len(self._key) >= 10, f"{SECRET_VARIABLE} is too short; give 16 letters or more")
        self._used = 0
        self._wrong = 0

    def at(self, period: int) -> str:
        digest = hmac.digest(self._key, period.to_bytes(8), "sha1")
        offset = digest[-1] & 15
        return f"{(int.from_bytes(digest[offset : offset + 4]) & 0x7FFFFFFF) % 10**6:06d}"

    def accept(self, code: str) -> bool:
        """Each code works once. After too many wrong ones in a row, none does."""
        now, given = int(time.time()) // PERIOD_S, "".join(code.split()).encode(errors="replace")
        for period in range(max(now - PERIODS_BACK, self._used + 1), now + 1):
            if self._wrong < MAX_WRONG and hmac.compare_digest(given, self.at(period).encode()):
                self._used, self._wrong = period, 0
                return True
        self._wrong += 1
        return False
