"""The `tasks synth` command."""

import json
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from clawtree.cli.words import AsJson, print_table, report
from clawtree.core.disk import user_path
from clawtree.jobs.recipe import load_settings
from clawtree.synth.apps.job import synthesise_apps
from clawtree.synth.job import APP_REPLY_TOKENS, REPLY_TOKENS, Options, synthesise

app = typer.Typer()

log = logging.getLogger(__name__)


@app.command()
def synth(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the tasks go.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="endpoint=URL [KEY=VALUE]...")] = None,
    drafts: Annotated[
        int | None,
        typer.Option(help="Tasks to draft by this route, earlier ones included: 100, or one for each --app."),
    ] = None,
    personas: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own personas, one on each line.")] = None,
    skills: Annotated[Path | None, typer.Option(metavar="DIR", help="Draft from the SKILL.md files here.")] = None,
    dynamic: Annotated[Path | None, typer.Option(metavar="PATH", help="Add events to these static tasks.")] = None,
    apps: Annotated[
        list[str] | None, typer.Option("--app", metavar="TEXT", help="Write a mock app like this. May be repeated.")
    ] = None,
    failures: Annotated[
        str | None, typer.Option(metavar="RUN", help="Write apps that practise what this evaluation got wrong.")
    ] = None,
    avoid: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Evaluation tasks to keep clear of. May be repeated.")
    ] = None,
    embedder: Annotated[str, typer.Option(metavar="NAME", help="Finds near-duplicates.")] = Options.embedder,
    similarity: Annotated[float, typer.Option(help="The cosine from which prompts are alike.")] = Options.similarity,
    rpm: Annotated[float | None, typer.Option(help="The most requests per minute.")] = None,
    token_budget: Annotated[int | None, typer.Option(help="The most tokens to spend on DIR, in all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Have a model write tasks or mock apps, and keep those that pass the audit. The same command resumes."""
    if drafts is None:
        drafts = len(set(apps)) if apps else 1 if failures else Options.drafts
    options = Options(
        folder=user_path(folder),
        drafts=drafts,
        personas=personas and user_path(personas),
        skills=skills and user_path(skills),
        dynamic=dynamic and user_path(dynamic),
        apps=apps or (),
        failures=failures,
        avoid=avoid or (),
        embedder=embedder,
        similarity=similarity,
        rpm=rpm,
        token_budget=token_budget,
    )
    reply_tokens = APP_REPLY_TOKENS if options.writes_apps else REPLY_TOKENS
    settings = load_settings(None, [f"sampling.max_tokens={reply_tokens}", *(overrides or [])])
    with redirect_stdout(sys.stderr):
        summary = synthesise_apps(options, settings) if options.writes_apps else synthesise(options, settings)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _print_yield(summary)
    if summary["budget_spent"]:
        log.warning("Another request could pass --token-budget %d; raise it to go on", token_budget)
    if summary["fault"]:
        log.warning("The same command takes up the unfinished drafts, once this is put right: %s", summary["fault"])
        raise typer.Exit(1)


def _print_yield(summary: dict[str, Any]) -> None:
    rows = [list(stage.values()) for stage in summary["stages"]]
    rows.append(["kept", summary["drafts"], summary["kept"], summary["yield"]])
    shown = [[*row, "-" if share is None else f"{share:.0%}"] for *row, share in rows]
    print_table([["stage", "entered", "passed", "yield"], *shown])
    print()
    repaired = summary["kept"] - summary["kept_by_repairs"][0]
    report({"repaired": repaired, **{key: summary[key] for key in ("unfinished", "usage", "material")}}, as_json=False)
