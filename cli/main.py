"""The `clawtree` command. Wrong input exits with 2, a failure with 1, and Ctrl-C with 130."""

import json
import os
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from clawtree import api
from clawtree.cli import assistant, calibration, evaluation, grounding, synthesis, tasks, teaching
from clawtree.cli.doctor import run_checks
from clawtree.cli.viewer.command import view
from clawtree.cli.words import AsJson, Words, bind, report, settings_from
from clawtree.core.errors import ClawtreeError, InputError, require
from clawtree.jobs.plan import prepare
from clawtree.jobs.terminal import console, printable, show_log

app = typer.Typer(
    help="Train, evaluate and serve models through unmodified agent harnesses.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(evaluation.app)
app.add_typer(teaching.app)
tasks.app.add_typer(synthesis.app)
tasks.app.add_typer(calibration.app)
app.add_typer(tasks.app, name="tasks")
app.add_typer(grounding.app, name="grounding")
app.add_typer(assistant.app, name="assistant")
app.command()(view)


@app.command()
def train(
    words: Words = None,
    check: Annotated[bool, typer.Option("--check", help="Only estimate the run's needs, and try each part.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train with reinforcement learning. The same command resumes a run."""
    settings = settings_from(words or [])
    with redirect_stdout(sys.stderr):
        summary = api.check(settings) if check else api.train(settings)
    report(summary, as_json)


@app.command()
def serve(words: Words = None) -> None:
    """Serve model=NAME on port=N, and capture every call. The key is CLAWTREE_API_KEY."""
    settings, key = settings_from(words or []), os.environ.get("CLAWTREE_API_KEY", "").strip()
    require(key, "CLAWTREE_API_KEY is not set; export a secret of your choice, which clients then send as their key")
    admin_key = os.environ.get("CLAWTREE_ADMIN_KEY", "").strip()
    require(admin_key != key, "CLAWTREE_ADMIN_KEY equals CLAWTREE_API_KEY, so agents could set rewards; choose another")
    require(settings.proxy.replicas in (None, 1), "`serve` has one port, and so one replica; leave proxy.replicas out")
    with bind(settings.host, settings.port) as listener, prepare("serve", settings) as plan:
        from clawtree.jobs.serving import run_server

        run_server(plan, listener, key, admin_key)


@app.command()
def export(
    run: Annotated[Path, typer.Argument(metavar="RUN")],
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    step: Annotated[str | None, typer.Option(help="A kept step, `best` or `last`, which is the default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's model as a Hugging Face folder."""
    report({"step": api.export(run, folder, step), "folder": str(folder)}, as_json)


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Show what this machine can run, and how to add what it lacks."""
    checks = run_checks()
    if as_json:
        print(json.dumps([asdict(check) for check in checks], indent=2))
    for check in [] if as_json else checks:
        print(f"{check.state:8}{check.name:16}{check.detail}")
    if any(check.state == "missing" for check in checks):
        raise typer.Exit(1)


def main() -> None:
    show_log()
    try:
        app(prog_name="clawtree")
    except ClawtreeError as error:
        console.print(f"clawtree: {printable(str(error))}")
        sys.exit(2 if isinstance(error, InputError) else 1)
