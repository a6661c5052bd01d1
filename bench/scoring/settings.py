"""Settings of scoring."""

from dataclasses import dataclass

from clawtree.bench.scoring.answers.verifiers import ANSWER_VERIFIERS
from clawtree.core.chat.urls import api_base
from clawtree.core.errors import chosen, require, require_positive
from clawtree.core.plugins import names_plugin
from clawtree.core.settings import OnResume, setting

JUDGE_KEY_VARIABLE = "CLAWTREE_JUDGE_KEY"
USER_KEY_VARIABLE = "CLAWTREE_USER_KEY"
FUNCTION_PREFIX = "function:"
"""The start of the name under which a run stores a reward that was passed to the Python interface."""


@dataclass
class VerifierSettings:
    name: str | None = setting(None, OnResume.FIXED)
    """`exact` or `math`, which compare the reply with [a table's answer](tables.md#verifiers), or
    [your own](tasks.md#your-own-verifier) reward function as `file.py:name`."""
    averaging: str = setting("auto", OnResume.FIXED)
    """How a checker's JSON becomes a score. `reward` honours its `reward` key, and `published` averages as ClawGym's
    `reward.sh` does. `auto` is `reward`, or what a resumed run began with."""
    rubrics: bool = setting(True, OnResume.FIXED)
    """Whether the judge grades rubrics. With `false`, tasks are scored by their checkers alone."""
    code_weight: float = setting(0.7, OnResume.FIXED)
    """The checker's share of a mixed score, for tasks that state none."""
    judge: str | None = setting(None, OnResume.FIXED)
    """The URL of an OpenAI-compatible server that grades [rubrics](tasks.md#rubrics), and
    [screens](gui-training.md#judged-outcomes)."""
    judge_model: str | None = setting(None, OnResume.FIXED)
    """The judge's name on its server. The default is the server's only model."""
    judge_chars: int = setting(120_000, OnResume.FIXED)
    """The characters of an attempt that the judge is shown."""
    judge_concurrency: int = 16
    """Requests to the judge in flight from each rollout worker."""
    judge_timeout_s: float = 300
    """The time limit of one request to the judge."""
    user: str | None = setting(None, OnResume.FIXED)
    """The URL of the server that plays [simulated users](dynamic-tasks.md#the-simulated-user) with a brief.
    The default is the judge's."""
    user_model: str | None = setting(None, OnResume.FIXED)
    """The simulated user's model. The default is its server's only model, or the judge if they share a server."""

    def __post_init__(self) -> None:
        self.averaging = chosen("verifier.averaging", self.averaging, ["auto", "reward", "published"])
        require_positive("verifier", self, "judge_concurrency", "judge_timeout_s")
        require(0 <= self.code_weight <= 1, f"verifier.code_weight={self.code_weight} is out of range; give 0 to 1")
        require(
            self.judge_chars >= 2000, f"verifier.judge_chars={self.judge_chars} shows too little; give 2000 or more"
        )
        if self.name and self.name.lower() in ANSWER_VERIFIERS:
            self.name = self.name.lower()
        require(
            self.name in (None, *ANSWER_VERIFIERS) or _names_function(self.name or ""),
            f"verifier={self.name} names no function; write it as file.py:name, or use {' or '.join(ANSWER_VERIFIERS)}",
        )
        require(self.judge or not self.judge_model, "verifier.judge_model needs a server; add judge=URL")
        require(
            self.user or self.judge or not self.user_model, "verifier.user_model needs a server; add verifier.user=URL"
        )
        if self.judge:
            self.judge = api_base("judge", self.judge, JUDGE_KEY_VARIABLE, ", and verifier.judge_model=NAME")
        if self.user:
            self.user = api_base("verifier.user", self.user, USER_KEY_VARIABLE, ", and verifier.user_model=NAME")


def _names_function(name: str) -> bool:
    return names_plugin(name) or name.startswith(FUNCTION_PREFIX)
