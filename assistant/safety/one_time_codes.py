"""Codes from the person's authenticator app (RFC 6238), which a chat model can pass on but not make up."""

import hmac
import time
from collections.abc import Callable

from clawtree.core.errors import InputError, require

PERIOD_S = 30
PERIODS_BACK = 2
"""How many periods old a code may be, since it has to pass through a chat and a model."""
MAX_WRONG = 10
MIN_SECRET_LETTERS = 16


class OneTimeCodes:
    """The codes of one secret. `source` names where the secret came from."""

    def __init__(self, secret: str, source: object, clock: Callable[[], float] = time.time) -> None:
        import pyotp  # `assistant connect` imports this module, and `--url` works without the extra.

        letters = "".join(secret.split()).rstrip("=")
        require(len(letters) >= MIN_SECRET_LETTERS, f"{source} is too short; give {MIN_SECRET_LETTERS} letters or more")
        try:
            self._totp = pyotp.TOTP(letters, interval=PERIOD_S)
            self._totp.byte_secret()
        except ValueError:
            raise InputError(f"{source} is not base32; remove it, and run `clawtree assistant pair`") from None
        self._clock = clock
        self._used = 0
        self._wrong = 0

    def at(self, period: int) -> str:
        """Return the code of the period with this number."""
        return self._totp.generate_otp(period)

    def spend(self, code: str, asked_at: float) -> None:
        """Use up a code, or raise `InputError`. After too many wrong ones in a row, none works.

        Only a code that appeared after the question counts. The chat model may know an earlier one: from another
        message, or from a screenshot, since the authenticator app may be on the device that it can give tasks to.
        """
        given = "".join(code.split()).encode(errors="replace")
        require(given, "a yes needs a code; ask the person for the next one that their authenticator app shows")
        require(self._wrong < MAX_WRONG, "too many codes were wrong; the person has to restart the assistant")
        now = int(self._clock()) // PERIOD_S
        first = max(now - PERIODS_BACK, self._used + 1, int(asked_at) // PERIOD_S + 1)
        for period in range(first, now + 1):
            if hmac.compare_digest(given, self.at(period).encode()):
                self._used = period
                self._wrong = 0
                return
        self._wrong += 1
        raise InputError(
            "the code is wrong, used, or older than the question; "
            "ask the person for the next one that their authenticator app shows"
        )
