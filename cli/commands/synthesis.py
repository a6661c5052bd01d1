"""The `tasks synth` command."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from clawtree.cli.arguments import AsJson, print_json, print_table, report
from clawtree.core.storage.disk import user_path

log = logging.getLogger(__name__)


def synth(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the tasks go.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="endpoint=URL [KEY=VALUE]...", help="The model that writes, then other settings."),
    ] = None,
    drafts: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many to draft, earlier ones included: 100, or one for each --app."),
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
    embedder: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The sentence encoder that finds near-duplicates. The default is all-MiniLM-L6-v2."
        ),
    ] = None,
    similarity: Annotated[
        float | None, typer.Option(metavar="X", help="The cosine from which prompts are alike. The default is 0.9.")
    ] = None,
    rpm: Annotated[float | None, typer.Option(metavar="N", help="The most requests per minute.")] = None,
    token_budget: Annotated[
        int | None, typer.Option(metavar="N", help="The most tokens to spend on DIR, in all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Have a model write tasks or mock apps.

    Only those that pass the audit are kept. The model is any OpenAI-compatible endpoint=URL, with its key in
    CLAWTREE_ENDPOINT_KEY. The same command resumes.

    \b
    Examples:
      clawtree tasks synth more-tasks endpoint=http://localhost:8000/v1 --drafts 10
      clawtree tasks synth my-apps endpoint=http://localhost:8000/v1 --app "a pharmacy"
    """
    from clawtree.jobs.config.recipe import load_settings
    from clawtree.synth.apps.job import synthesise_apps
    from clawtree.synth.job import APP_REPLY_TOKENS, REPLY_TOKENS, Options, synthesise

    if drafts is None:
        if apps:
            drafts = len(set(apps))
        elif failures:
            drafts = 1
        else:
            drafts = Options.drafts
    options = Options(
        folder=user_path(folder),
        drafts=drafts,
        personas=personas and user_path(personas),
        skills=skills and user_path(skills),
        dynamic=dynamic and user_path(dynamic),
        apps=apps or (),
        failures=failures,
        avoid=avoid or (),
        embedder=Options.embedder if embedder is None else embedder,
        similarity=Options.similarity if similarity is None else similarity,
        rpm=rpm,
        token_budget=token_budget,
    )
    reply_tokens = APP_REPLY_TOKENS if options.writes_apps else REPLY_TOKENS
    settings = load_settings(None, [f"sampling.max_tokens={reply_tokens}", *(overrides or [])])
    with redirect_stdout(sys.stderr):
        summary = synthesise_apps(options, settings) if options.writes_apps else synthesise(options, settings)
    if as_json:
        print_json(summary)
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
