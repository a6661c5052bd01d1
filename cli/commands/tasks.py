"""The `clawtree tasks` commands."""

import logging
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clawtree.cli.arguments import AsJson, SettingsArgs, print_json, settings_from
from clawtree.cli.group import Commands
from clawtree.core.errors import require
from clawtree.core.storage.disk import user_path

if TYPE_CHECKING:
    from clawtree.jobs.config.settings import Settings

_HELP = """Write, import, try, list and audit tasks.

\b
Begin here:
  clawtree tasks new my-tasks/first       # a task to edit
  clawtree tasks try my-tasks --solution  # see it solved and scored
  clawtree tasks check my-tasks           # can its checker be trusted?
"""
_IMPORT_SOURCES = (
    "Terminal-Bench 1 folders; a Harbor registry (a file, a URL, or `harbor` for the public one); "
    "or rows of SWE-bench, SWE-Gym, SWE-smith or R2E-Gym (a file, or a Hugging Face data set)."
)

app = Commands(_HELP)
Source = Annotated[
    str, typer.Argument(metavar="PATH", help="A folder or a file of tasks, or a shipped set such as clawtree-bench.")
]

log = logging.getLogger(__name__)


@app.command()
def new(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")], as_json: AsJson = False) -> None:
    """Write a small task to start from.

    It has a prompt, an input file, a checker and a solution.

    \b
    Example:
      clawtree tasks new my-tasks/first
    """
    from clawtree.bench.tasks.scaffold import write_scaffold
    from clawtree.cli.commands import task_reports

    files = write_scaffold(user_path(folder))
    if as_json:
        print_json({"path": str(folder), "files": files})
    else:
        task_reports.show(*(str(folder / name) for name in files))
    log.info("Edit these, then run: clawtree tasks check %s", shlex.quote(str(folder)))


@app.command("import")
def import_tasks(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_IMPORT_SOURCES)],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write the tasks into.")],
    dataset: Annotated[str | None, typer.Option(metavar="NAME[@VERSION]", help="Which of a registry's sets.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Import only the first N tasks.")] = None,
    as_json: AsJson = False,
) -> None:
    """Convert other projects' tasks into Harbor task folders.

    It replaces nothing, so it is safe to run again. It names each task that it cannot import, and then exits with 1.

    \b
    Examples:
      clawtree tasks import terminal-bench/tasks tb1
      clawtree tasks import harbor tb2 --dataset terminal-bench@2.0
      clawtree tasks import SWE-bench/SWE-bench_Verified verified --limit 50
    """
    from clawtree.bench.importers import sources
    from clawtree.cli.commands.importing import print_outcome

    require(limit is None or limit > 0, f"--limit {limit} is out of range; give a number above 0")
    outcome = sources.import_tasks(source, user_path(folder), dataset, limit)
    print_outcome(outcome, folder, as_json)
    if outcome.refused:
        raise typer.Exit(1)


@app.command("list")
def list_tasks(source: Source, args: SettingsArgs = None, as_json: AsJson = False) -> None:
    """List tasks, and say why any cannot be read.

    \b
    Examples:
      clawtree tasks list my-tasks
      clawtree tasks list shell:train tasks.limit=5
    """
    from clawtree.bench.tasks.sources import scan_source
    from clawtree.cli.commands import task_reports
    from clawtree.jobs.tasks.auditing import list_entries

    settings = _settings(source, args)
    task_reports.print_listing(list_entries(*scan_source(settings.tasks, settings.seed)), as_json)


@app.command()
def check(
    source: Source,
    args: SettingsArgs = None,
    clean: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy the tasks with no problem here.")] = None,
    tolerance: Annotated[float, typer.Option(metavar="SCORE", help="The most that nothing, or junk, may earn.")] = 0.0,
    as_json: AsJson = False,
) -> None:
    """Audit tasks before you train on them.

    It finds those that are open to reward hacking, by rewarding a no-op or junk, those whose checker crashes or is
    flaky, and those whose solution fails. It needs no model, and exits with 1 if it finds any.

    \b
    Examples:
      clawtree tasks check my-tasks
      clawtree tasks check my-tasks --clean good-tasks
    """
    from clawtree.bench.tasks.sources import require_subset_target, scan_source, write_subset
    from clawtree.cli.commands import task_reports
    from clawtree.jobs.plan.scoring import taking_judge_key
    from clawtree.jobs.tasks.auditing import audit_tasks, list_entries
    from clawtree.jobs.tasks.local_sandboxes import run_interruptibly

    settings = _settings(source, args)
    target = user_path(clean) if clean else None
    require(0 <= tolerance < 1, f"--tolerance {tolerance} is out of range; give a score from 0 to below 1")
    tasks, unreadable = scan_source(settings.tasks, settings.seed)
    if target:
        require_subset_target(source, target, "--clean")
    entries = list_entries(tasks, unreadable)
    with taking_judge_key() as key, redirect_stdout(sys.stderr):
        run_interruptibly(audit_tasks(tasks, entries, settings, key, tolerance))
    task_reports.print_audit(entries, as_json)
    passed = {entry.id for entry in entries if not entry.problems and not entry.fault}
    if target and passed:
        write_subset(source, passed, target, prompt=settings.tasks.prompt)
        log.info("%d clean tasks are in %s", len(passed), target)
    elif target:
        log.warning("No task is clean, so %s is not written", target)
    if any(entry.problems or entry.fault for entry in entries):
        raise typer.Exit(1)


@app.command("try")
def try_task(
    source: Source,
    args: SettingsArgs = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Which task. The default is the first.")] = None,
    solution: Annotated[bool, typer.Option("--solution", help="Run the task's solution, and no model.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run one attempt at a task, and show all that happened.

    The agent is model=NAME or endpoint=URL, in harness=NAME. You see its transcript, its workspace or its steps on
    a device, and the checks.

    \b
    Examples:
      clawtree tasks try my-tasks --solution
      clawtree tasks try my-tasks endpoint=http://localhost:8000/v1
    """
    from clawtree.cli.commands import task_reports
    from clawtree.jobs.plan.scoring import taking_judge_key
    from clawtree.jobs.tasks.local_sandboxes import run_interruptibly
    from clawtree.jobs.tasks.trial import choose_task, explained, try_agent, try_solution

    settings = _settings(source, args)
    one = choose_task(source, settings, task)
    with redirect_stdout(sys.stderr):
        if solution:
            with taking_judge_key() as key:
                trial = run_interruptibly(try_solution(one, settings, key))
        else:
            trial = try_agent(one, settings)
        if not trial.rollout.fault:
            trial = run_interruptibly(explained(trial, one, settings))
    task_reports.print_trial(trial, as_json)
    if trial.rollout.fault:
        raise typer.Exit(1)


@app.command()
def rescore(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run that had rollouts.keep_workspaces=true.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings in place of the run's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a run again, after a change to its checkers.

    No agent runs. The old scores stay, and the new ones go to RUN/rescored/.

    \b
    Example:
      clawtree eval tasks=my-tasks rollouts.keep_workspaces=true run.dir=runs/mine
      clawtree tasks rescore runs/mine
    """
    from clawtree.cli.commands import task_reports
    from clawtree.jobs.plan.scoring import taking_judge_key
    from clawtree.jobs.tasks import rescoring
    from clawtree.jobs.tasks.local_sandboxes import run_interruptibly

    with taking_judge_key() as key, redirect_stdout(sys.stderr):
        result = run_interruptibly(rescoring.rescore(user_path(run), overrides or [], key))
    task_reports.print_rescoring(result, as_json)
    if result["faulted"]:
        raise typer.Exit(1)


def _settings(source: str, args: list[str] | None) -> "Settings":
    settings = settings_from(args)
    settings.tasks.source = source
    return settings
