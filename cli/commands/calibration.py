"""The `tasks calibrate` command.

It exits with 1 while a task is undecided by both the rule and the reviewer, and writes the sheet and the copy all the
same. A recipe's `model` and `tasks` are not used, and the settings in `_SHARED` hold for both models.
"""

import logging
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clawtree.cli.arguments import AsJson, SettingsArgs, is_override, print_json, print_table, report, settings_from
from clawtree.cli.commands.tasks import Source
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import user_path

if TYPE_CHECKING:
    from clawtree.jobs.config.settings import Settings
    from clawtree.jobs.tasks.calibration.job import ModelSource

SHOWN = 10
_SHARED = ("tasks.source", "tasks.limit", "seed", "run.dir", "ray.address", "ray.dashboard")
_MODEL_HELP = "A model, an endpoint's URL or a finished `eval` run. Repeat it to add a name, or KEY=VALUE for it alone."

log = logging.getLogger(__name__)


def calibrate(
    source: Source,
    args: SettingsArgs = None,
    strong: Annotated[list[str] | None, typer.Option(metavar="MODEL", help=_MODEL_HELP)] = None,
    small: Annotated[list[str] | None, typer.Option(metavar="MODEL", help="The same, for the small model.")] = None,
    min_strong: Annotated[
        float | None, typer.Option(metavar="X", help="The least that the strong model must score; 0.2 at first.")
    ] = None,
    max_small: Annotated[
        float | None, typer.Option(metavar="X", help="The most that the small model may score; 0.6 at first.")
    ] = None,
    accepted: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy the accepted tasks here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the tasks that are neither too easy nor too hard.

    It scores them with a strong and a small model, and writes a sheet on which you accept or reject each. Run it
    again, with or without the models, to read the sheet back.

    \b
    Examples:
      clawtree tasks calibrate my-tasks --strong http://localhost:8000/v1 \\
          --small HuggingFaceTB/SmolLM2-135M-Instruct
      clawtree tasks calibrate my-tasks --accepted good-tasks
    """
    from clawtree.jobs.tasks.calibration import job

    args = _shared_args(source, args or [])
    settings = settings_from(args)
    require(not settings.run.mirror, "a calibration is not mirrored; leave run.mirror out")
    flags = {"strong": strong, "small": small}
    models = {side: _model(side, values, args) for side, values in flags.items() if values}
    limits = {"min_strong": min_strong, "max_small": max_small}
    thresholds = {key: value for key, value in limits.items() if value is not None}
    with redirect_stdout(sys.stderr):
        result = job.calibrate(source, settings, models, thresholds, accepted and user_path(accepted))
    if as_json:
        print_json(result)
    else:
        _show(result)
    if waiting := result["counts"]["keep"]["open"]:
        again = shlex.join(["clawtree", "tasks", "calibrate", source, f"run.dir={Path(result['sheet']).parent}"])
        log.info("%d kept tasks await `accept` or `reject` in the sheet. Then run: %s --accepted DIR", waiting, again)
    if result["counts"]["undecided"]["open"]:
        raise typer.Exit(1)


def _shared_args(source: str, args: list[str]) -> list[str]:
    """Return the arguments for both models, with this command's defaults. A recipe's model and tasks do not count."""
    from clawtree.jobs.tasks.calibration.job import ATTEMPTS

    overrides = filter(is_override, args)
    attempts = settings_from(args).tasks.attempts
    own = settings_from([f"tasks.attempts={ATTEMPTS}", *overrides])
    require(not own.model, f"model={own.model} does not say which one it is; give it with --strong or --small")
    require(not own.tasks.source, f"tasks={own.tasks.source} names the tasks a second time; leave it out")
    if attempts == 1:
        attempts = own.tasks.attempts
    return [*args, "model=", f"tasks={source}", f"tasks.attempts={attempts}"]


def _model(side: str, values: list[str], args: list[str]) -> "ModelSource":
    """Return the finished run, or the settings, that the values of `--strong` or `--small` name."""
    from clawtree.core.storage.run_folder import is_run, open_run

    for value in values:
        if is_run(value) and open_run(value).job == "eval":
            require(len(values) == 1, f"--{side} {value} is a finished run, which takes no settings; give it alone")
            return user_path(value)
    own = list(map(_as_setting, values))
    for key in ("model=", "endpoint="):
        require(sum(arg.startswith(key) for arg in own) < 2, f"--{side} gives {key[:-1]} twice; keep one")
    try:
        settings = settings_from([*args, *own])
    except InputError as error:
        raise InputError(f"--{side}: {error}") from None
    require(settings.model or settings.endpoint.url, f"--{side} names no model; give a model, a URL or an `eval` run")
    _require_shared(side, settings, settings_from(args))
    return settings


def _as_setting(value: str) -> str:
    """Turn a bare URL or model name into KEY=VALUE."""
    if value.lower().startswith(("http://", "https://")):
        return f"endpoint={value}"
    return value if "=" in value and not user_path(value).is_dir() else f"model={value}"


def _require_shared(side: str, own: "Settings", shared: "Settings") -> None:
    from clawtree.jobs.config.recipe import flat_settings

    first = flat_settings(own)
    second = flat_settings(shared)
    for key in _SHARED:
        require(first[key] == second[key], f"--{side}: {key} is the same for both models; give it without --{side}")


def _show(result: dict[str, Any]) -> None:
    from clawtree.jobs.tasks.calibration.job import SIDES

    report({side: "{model} ({run})".format(**result[side]) for side in SIDES}, as_json=False)
    report({key: result[key] for key in ("rule", "sheet", "copied")}, as_json=False)
    print()
    counts = [[verdict, sum(own.values()), *own.values()] for verdict, own in result["counts"].items()]
    print_table([["rule", "tasks", "accepted", "rejected", "open"], *counts])
    if undecided := [[task["id"], task["why"]] for task in result["tasks"] if task["rule"] == "undecided"]:
        print()
        print_table([["Undecided", ""], *undecided[:SHOWN]], left=2)
        if len(undecided) > SHOWN:
            print(f"and {len(undecided) - SHOWN} more, in the sheet")
