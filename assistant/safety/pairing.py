"""The secret that a user's authenticator app shares with the server: making it, showing it once, and finding it."""

import base64
import secrets
import shlex
import sys
from pathlib import Path
from urllib.parse import quote

from clawtree.assistant.memory.store import default_store
from clawtree.assistant.safety.one_time_codes import OneTimeCodes
from clawtree.core.errors import InputError
from clawtree.core.storage.disk import read_text, write_atomically

SECRET_VARIABLE = "CLAWTREE_ASSISTANT_TOTP"
SECRET_BYTES = 20


class Pairing:
    """One user's secret. It lies in a private file, unless `secret` gives it, as from `SECRET_VARIABLE`."""

    def __init__(self, user: str, secret: str | None = None) -> None:
        self._user = user
        self._given = secret
        self._known: dict[str, OneTimeCodes] = {}
        self.path = default_store().with_name("authenticators") / f"{quote(user, safe='', errors='replace')}.totp"
        self.command = f"clawtree assistant pair --user {shlex.quote(user)}"

    def codes(self) -> OneTimeCodes | None:
        """Return the present secret's codes, if there is one. A new pairing holds at once, with no restart."""
        source: Path | str = SECRET_VARIABLE
        secret = self._given
        if secret is None:
            if not self.path.exists():
                return None
            source = self.path
            secret = read_text(self.path)
        if secret not in self._known:
            self._known[secret] = OneTimeCodes(secret, source)
        return self._known[secret]

    def spend(self, code: str, asked_at: float) -> None:
        """Use up a code, or raise `InputError`."""
        codes = self.codes()
        if codes is None:
            raise InputError(f"no authenticator app is paired, so no yes counts; the person has to run: {self.command}")
        codes.spend(code, asked_at)

    def renew(self) -> None:
        """Make a new secret in place of any earlier one, and show it on the terminal. No log gets it."""
        import qrcode

        secret = base64.b32encode(secrets.token_bytes(SECRET_BYTES)).decode()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.parent.chmod(0o700)
            write_atomically(self.path, f"{secret}\n")
            self.path.chmod(0o600)
        except OSError as error:
            raise InputError(f"{self.path} cannot be written ({error.strerror}); set XDG_DATA_HOME") from None
        picture = qrcode.QRCode(border=2)
        picture.add_data(f"otpauth://totp/Clawtree:{quote(self._user, safe='', errors='replace')}?secret={secret}")
        picture.print_ascii(sys.stderr, tty=sys.stderr.isatty())
        print(
            f"Scan this with an authenticator app, or type in the key {secret}\n"
            "Each yes in a chat then needs that app's next code. Never send the key itself to the chat.",
            file=sys.stderr,
        )
