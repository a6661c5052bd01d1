"""One error type for each way that things go wrong, and the checks of input that raise them."""

import re
from collections.abc import Collection

_MISSING_MODULE = re.compile(r"No module named '?[\w.]+'?\Z")


class ClawtreeError(Exception):
    """A failure whose message is complete for a user: it is shown without a traceback."""


class InputError(ClawtreeError):
    """A setting, a file or the machine's set-up is wrong. The message names the cause and the fix."""


class WeightSyncError(ClawtreeError):
    """The engine does not sample from the learner's policy."""


class DiskFull(ClawtreeError):
    """The run folder can take no more."""


class _PartFailed(ClawtreeError):
    """A failure of one part of the rollout path. `boundary` names the part, such as `sandbox` or `judge`."""

    def __init__(self, boundary: str, detail: str) -> None:
        super().__init__(boundary, detail)
        self.boundary = boundary
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.boundary}: {self.detail}"


class Fault(_PartFailed):
    """Infrastructure failed under a rollout. It is tried again, and never becomes a reward."""


class AttemptFailed(_PartFailed):
    """A service failed on this attempt, and works on a harmless control. The attempt scores 0."""


class EngineLost(Fault):
    """An engine died, and another will take its place."""


class EngineNotReady(EngineLost):
    """An engine is starting, or waiting for its weights."""


def require(condition: object, message: str) -> None:
    """Raise an `InputError` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def chosen(key: str, value: str, choices: Collection[str]) -> str:
    """Return the choice that the setting `key` names, in any letter case, or raise an `InputError`."""
    require(value.lower() in choices, f"{key}={value} is not known; use one of: {', '.join(choices)}")
    return value.lower()


def require_positive(section: str, settings: object, *names: str) -> None:
    """Raise an `InputError` unless each of these settings is above 0 or unset."""
    for name in names:
        value = getattr(settings, name)
        key = f"{section}.{name}" if section else name
        require(value is None or value > 0, f"{key}={value} is out of range; give a number above 0")


def module_advice(output: str) -> str:
    """Return what to add to a sandbox's output if it ends in Python's error for a missing module, or else nothing."""
    if not _MISSING_MODULE.search(output.rstrip()[-300:]):
        return ""
    return (
        "; a sandbox has its image's Python or /usr/bin/python3, and not your virtual environment, "
        "so list packages in the task's requirements.txt or under the harness's `pip`"
    )
