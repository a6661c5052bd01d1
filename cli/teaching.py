"""The `collect` and `sft` commands."""

import sys
from contextlib import redirect_stdout

import typer

from clawtree import api
from clawtree.cli.evaluation import show_evaluation
from clawtree.cli.words import AsJson, Words, report, settings_from

app = typer.Typer()


@app.command()
def collect(words: Words = None, as_json: AsJson = False) -> None:
    """Record a teacher on tasks=DIR through harness=NAME: endpoint=URL, model=NAME or collect.replay=true."""
    settings = settings_from(words or [])
    with redirect_stdout(sys.stderr):
        summary = api.collect(settings)
    if not as_json:
        show_evaluation(summary)
    report(summary if as_json else {key: summary[key] for key in ("kept", "chats", "file")}, as_json)


@app.command()
def sft(words: Words = None, as_json: AsJson = False) -> None:
    """Fine-tune model=NAME on sft.data=RUN or FILE.jsonl. The same command resumes a run."""
    settings = settings_from(words or [])
    with redirect_stdout(sys.stderr):
        summary = api.sft(settings)
    report(summary, as_json)
