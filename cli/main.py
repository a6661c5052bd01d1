"""The `clawtree` command. Wrong input exits with 2, a failure with 1, and Ctrl-C with 130."""

import json
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from clawtree import api
from clawtree.cli.doctor import run_checks
from clawtree.core.errors import ClawtreeError, InputError, require
from clawtree.jobs.plan import prepare
from clawtree.jobs.settings import Settings
from clawtree.jobs.terminal import console, printable, show_log

app = typer.Typer(
    help="Train, evaluate and serve models through unmodified agent harnesses.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RECIPE] [KEY=VALUE]...", help="A shipped recipe or a YAML file, then settings."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


@app.command()
def train(words: Words = None, as_json: AsJson = False) -> None:
    """Train with reinforcement learning. The same command resumes a run."""
    settings = _settings(words or [])
    with redirect_stdout(sys.stderr):
        summary = api.train(settings)
    _report(summary, as_json)


@app.command("eval")
def evaluate(words: Words = None, as_json: AsJson = False) -> None:
    """Score model=NAME or endpoint=URL on tasks=DIR, through harness=NAME."""
    words = words or []
    settings = _settings(words)
    if settings.tasks.heldout and not _settings([word for word in words if "=" in word]).tasks.source:
        settings.tasks.source = settings.tasks.heldout
    with redirect_stdout(sys.stderr):
        summary = api.evaluate(settings)
    _report(summary if as_json else {key: value for key, value in summary.items() if key != "tasks"}, as_json)


@app.command()
def serve(words: Words = None) -> None:
    """Serve model=NAME on port=N, and capture every call. The key is CLAWTREE_API_KEY."""
    settings, key = _settings(words or []), os.environ.get("CLAWTREE_API_KEY", "").strip()
    require(key, "CLAWTREE_API_KEY is not set; export a secret of your choice, which clients then send as their key")
    admin_key = os.environ.get("CLAWTREE_ADMIN_KEY", "").strip()
    require(admin_key != key, "CLAWTREE_ADMIN_KEY equals CLAWTREE_API_KEY, so agents could set rewards; choose another")
    require(settings.proxy.replicas == 1, "`serve` has one port, and so one replica; leave proxy.replicas out")
    with _bind(settings.host, settings.port) as listener, prepare("serve", settings) as plan:
        from clawtree.jobs.serving import run_server

        run_server(plan, listener, key, admin_key)


@app.command()
def export(
    run: Annotated[Path, typer.Argument(metavar="RUN")],
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    step: Annotated[int | None, typer.Option(help="A kept checkpoint. The default is the last.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's model as a Hugging Face folder."""
    _report({"step": api.export(run, folder, step), "folder": str(folder)}, as_json)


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


def _settings(words: Sequence[str]) -> Settings:
    has_recipe = words and ("=" not in words[0] or os.path.isfile(words[0]))
    return api.load_settings(words[0], words[1:]) if has_recipe else api.load_settings(None, words)


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"{host}:{port} cannot be opened ({error.strerror}); give another host or port") from None
    return listener


def _report(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, indent=2))
        return
    for key, value in result.items():
        if isinstance(value, dict):
            value = ", ".join(
                f"{name} {count:.4g}" if isinstance(count, float) else f"{name} {count}"
                for name, count in value.items()
            )
        if value not in (None, ""):
            print(f"{key:16}{value:.4g}" if isinstance(value, float) else f"{key:16}{value}")


def main() -> None:
    show_log()
    try:
        app(prog_name="clawtree")
    except ClawtreeError as error:
        console.print(f"clawtree: {printable(str(error))}")
        sys.exit(2 if isinstance(error, InputError) else 1)
