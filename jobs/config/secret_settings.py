"""Keeping secrets out of settings, which are stored, mirrored, logged and shown."""

import re
from collections.abc import Mapping
from typing import Any

from clawtree.core.errors import require
from clawtree.jobs.config.settings import show_setting

_SECRET_WORD = r"(?:token|key|secret|password|passwd|credentials?|sig|signature)"
_SECRETS = {
    re.compile(r"(?<=://)[^/\s:@]*:[^/\s]+(?=@)"): (
        "a password in a URL; give it in the environment, as in FSSPEC_SFTP_PASSWORD or AWS_SECRET_ACCESS_KEY"
    ),
    re.compile(rf"[?&][\w-]*{_SECRET_WORD}=[^&\s]+", re.IGNORECASE): "a key in a URL; give it in the environment",
    re.compile(r"--(?:hf|api|access|auth)[-_](?:token|key)[=\s]+(?!-)\S+", re.IGNORECASE): (
        "a key as an argument; give it in the environment, as in HF_TOKEN"
    ),
    re.compile(r"\b(?:hf_[A-Za-z]{34}|sk-[\w-]{32,})\b"): "a key; give it in the environment, as in HF_TOKEN",
}


def refuse_secrets(settings: Mapping[str, Any]) -> None:
    """Refuse a secret in any of `settings`, which are by dotted key. The message does not repeat the value."""
    for key, value in settings.items():
        items = value if isinstance(value, list) else [value]
        for pattern, what in _SECRETS.items():
            found = any(pattern.search(str(item)) for item in items)
            require(not found, f"{key} would be stored with the run, and holds {what}")


def without_secrets(value: object) -> str:
    """Return a stored setting as it may be shown. A run from an earlier release may hold a secret."""
    if isinstance(value, list):
        return show_setting([without_secrets(item) for item in value])
    text = show_setting(value)
    for pattern in _SECRETS:
        text = pattern.sub("***", text)
    return text
