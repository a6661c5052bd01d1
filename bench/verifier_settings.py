"""Settings of scoring."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from clawtree.core.errors import chosen, require, require_positive
from clawtree.core.plugins import names_plugin

JUDGE_KEY_VARIABLE = "CLAWTREE_JUDGE_KEY"
USER_KEY_VARIABLE = "CLAWTREE_USER_KEY"


@dataclass
class VerifierSettings:
    name: str | None = None
    """One's own verifier, as `file.py:name`."""
    averaging: str = "auto"
    """`reward` honours a checker's own total, and `published` averages it in as ClawGym's `reward.sh` does.
    `auto` is `reward`, or what a resumed run began with."""
    rubrics: bool = True
    """Without them, tasks are scored by code alone."""
    code_weight: float = 0.7
    """The checker's share of a mixed score, for tasks that state none."""
    judge: str | None = None
    """An OpenAI-compatible server that grades rubrics. Its key is read from CLAWTREE_JUDGE_KEY."""
    judge_model: str | None = None
    """The default is the server's only model."""
    judge_chars: int = 120_000
    """How much of an attempt the judge is shown."""
    judge_concurrency: int = 16
    """Requests in flight from each rollout worker."""
    judge_timeout_s: float = 300
    """For one request."""
    user: str | None = None
    """The server that plays simulated users with a brief, if not the judge's. Its key is in CLAWTREE_USER_KEY."""
    user_model: str | None = None
    """The default is that server's only model, or on the judge's server the judge."""

    def __post_init__(self) -> None:
        self.averaging = chosen("verifier.averaging", self.averaging, ["auto", "reward", "published"])
        require_positive("verifier", self, "judge_concurrency", "judge_timeout_s")
        require(0 <= self.code_weight <= 1, f"verifier.code_weight={self.code_weight} is out of range; give 0 to 1")
        require(
            self.judge_chars >= 2000, f"verifier.judge_chars={self.judge_chars} shows too little; give 2000 or more"
        )
        require(
            self.name is None or names_plugin(self.name),
            f"verifier={self.name} names no function; write it as file.py:name",
        )
        require(self.judge or not self.judge_model, "verifier.judge_model needs a server; add judge=URL")
        require(
            self.user or self.judge or not self.user_model, "verifier.user_model needs a server; add verifier.user=URL"
        )
        self.judge = self.judge and _base_url("judge", self.judge, JUDGE_KEY_VARIABLE)
        self.user = self.user and _base_url("verifier.user", self.user, USER_KEY_VARIABLE)


def _base_url(key: str, url: str, variable: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    secret = parts.username or parts.password or parts.query
    require(not secret, f"{key} must hold no user name, password or query; put the key in {variable}")
    valid = parts.scheme in ("http", "https") and parts.hostname
    model = f"verifier.{key.removeprefix('verifier.')}_model"
    require(valid, f"{key}={url} is not a URL; give one like http://localhost:8000/v1, and {model}=NAME")
    return url.rstrip("/").removesuffix("/chat/completions") + ("" if parts.path.strip("/") else "/v1")
