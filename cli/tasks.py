"""The `clawtree tasks` commands."""

import json
import logging
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from clawtree.bench.scaffold import write_scaffold
from clawtree.bench.sources import require_subset_target, survey, write_subset
from clawtree.cli import task_reports
from clawtree.cli.words import AsJson, Words, settings_from
from clawtree.core.disk import user_path
from clawtree.core.errors import require
from clawtree.jobs.auditing import audit_tasks, list_entries
from clawtree.jobs.local_sandboxes import run_interruptibly
from clawtree.jobs.rescoring import rescore as rescore_run
from clawtree.jobs.scoring import taking_judge_key
from clawtree.jobs.settings import Settings
from clawtree.jobs.trial import choose_task, try_agent, try_solution

app = typer.Typer(help="Write, try, list and audit tasks.", no_args_is_help=True, rich_markup_mode=None)
Source = Annotated[str, typer.Argument(metavar="PATH", help="A folder or a file of tasks, or a shipped set.")]

log = logging.getLogger(__name__)


@app.command()
def new(folder: Annotated[Path, typer.Argument(metavar="DIR")], as_json: AsJson = False) -> None:
    """Write a small task, with a checker and a solution, to start from."""
    files = write_scaffold(user_path(folder))
    if as_json:
        print(json.dumps({"path": str(folder), "files": files}, indent=2))
    else:
        task_reports.show(*(str(folder / name) for name in files))
    log.info("Edit these, then run: clawtree tasks check %s", shlex.quote(str(folder)))


@app.command("list")
def list_tasks(source: Source, words: Words = None, as_json: AsJson = False) -> None:
    """List tasks, and say what is wrong with any that cannot be read."""
    settings = _settings(source, words)
    task_reports.print_listing(list_entries(*survey(source, settings.seed, settings.tasks.limit)), as_json)


@app.command()
def check(
    source: Source,
    words: Words = None,
    clean: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy the tasks with no problem here.")] = None,
    tolerance: Annotated[float, typer.Option(help="The most that doing nothing, or junk, may earn.")] = 0.0,
    as_json: AsJson = False,
) -> None:
    """Find tasks that pay for nothing or for junk, crash, are flaky, or whose solution fails."""
    settings, target = _settings(source, words), clean and user_path(clean)
    require(0 <= tolerance < 1, f"--tolerance {tolerance} is out of range; give a score from 0 to below 1")
    tasks, unreadable = survey(source, settings.seed, settings.tasks.limit)
    if target:
        require_subset_target(source, target, "--clean")
    entries = list_entries(tasks, unreadable)
    with taking_judge_key() as key, redirect_stdout(sys.stderr):
        run_interruptibly(audit_tasks(tasks, entries, settings, key, tolerance))
    task_reports.print_audit(entries, as_json)
    passed = {entry.id for entry in entries if not entry.problems and not entry.fault}
    if target and passed:
        write_subset(source, passed, target, settings.tasks.limit)
        log.info("%d clean tasks are in %s", len(passed), target)
    elif target:
        log.warning("No task is clean, so %s is not written", target)
    if any(entry.problems or entry.fault for entry in entries):
        raise typer.Exit(1)


@app.command("try")
def try_task(
    source: Source,
    words: Words = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="The default is the first.")] = None,
    solution: Annotated[bool, typer.Option("--solution", help="Run the task's solution, and no model.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run one attempt with model=NAME or endpoint=URL, and show its transcript, workspace or steps, and checks."""
    settings = _settings(source, words)
    one = choose_task(source, settings, task)
    with redirect_stdout(sys.stderr):
        if solution:
            with taking_judge_key() as key:
                trial = run_interruptibly(try_solution(one, settings, key))
        else:
            trial = try_agent(one, settings)
    task_reports.print_trial(trial, as_json)
    if trial.rollout.fault:
        raise typer.Exit(1)


@app.command()
def rescore(
    run: Annotated[Path, typer.Argument(metavar="RUN")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    as_json: AsJson = False,
) -> None:
    """Score a run's kept workspaces again, with the checkers as they are now. The old scores stay."""
    with taking_judge_key() as key, redirect_stdout(sys.stderr):
        result = run_interruptibly(rescore_run(user_path(run), overrides or [], key))
    task_reports.print_rescoring(result, as_json)
    if result["faulted"]:
        raise typer.Exit(1)


def _settings(source: str, words: list[str] | None) -> Settings:
    settings = settings_from(words or [])
    settings.tasks.source = source
    return settings
