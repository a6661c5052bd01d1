"""Planning a job from what a program holds in memory: a dict of settings, rows and a reward function."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from clawtree.core.errors import require
from clawtree.jobs.config.job_table import JobName
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.functions import plugin_of
from clawtree.jobs.plan.plan import Plan, prepare
from clawtree.jobs.reporting.notebook import showing_in_notebook

GivenSettings = Settings | Mapping[str, Any]
Rows = Iterable[Mapping[str, Any]]
"""A table: dicts, a `datasets.Dataset` or a pandas `DataFrame`."""
Reward = Callable[[Any], Any]
_TASKS = "rows-in-memory"
_HELDOUT = "heldout-rows-in-memory"


def settings_of(given: GivenSettings, heldout: Rows | None = None) -> Settings:
    """Return settings that the job may change."""
    if isinstance(given, Mapping):
        # `run.eval_every` is checked against the held-out tasks as the settings are read.
        named = {} if heldout is None else {"tasks.heldout": _HELDOUT, "tasks.heldout_fraction": None}
        return load_settings(None, {**given, **named})
    require(
        isinstance(given, Settings), f"the settings are a {type(given).__name__}; pass a dict, or load_settings(RECIPE)"
    )
    return deepcopy(given)


@contextmanager
def planned(
    job: JobName,
    given: GivenSettings,
    tasks: Rows | None = None,
    heldout: Rows | None = None,
    verifier: Reward | None = None,
) -> Iterator[Plan]:
    """Yield a job's plan. The rows and the reward take the place of those that the settings name."""
    settings = settings_of(given, heldout)
    rows = {}
    if tasks is not None:
        rows[_TASKS] = _table("tasks", tasks)
        settings.tasks.source = _TASKS
        settings.tasks.sources = []
        settings.tasks.weights = []
    if heldout is not None:
        rows[_HELDOUT] = _table("heldout", heldout)
        settings.tasks.heldout = _HELDOUT
        settings.tasks.heldout_fraction = None
    function = None
    if verifier is not None:
        function = plugin_of(verifier)
        settings.verifier.name = str(function)
    with prepare(job, settings, rows=rows, function=function) as plan, showing_in_notebook():
        yield plan


def _table(argument: str, rows: Any) -> Any:
    is_rows = isinstance(rows, Iterable) and not isinstance(rows, str | Mapping)
    require(is_rows, f"{argument}= takes a list of dicts or one split of a data set; name a file in the settings")
    if hasattr(rows, "itertuples"):
        return rows.to_dict("records")
    return list(rows) if isinstance(rows, Iterator) else rows
