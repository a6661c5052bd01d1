"""The commands that make a model: `train`, `collect`, `sft` and `export`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from clawtree.cli.arguments import AsJson, SettingsArgs, print_json, report, settings_from
from clawtree.cli.commands.evaluation import show_evaluation


def train(
    args: SettingsArgs = None,
    check: Annotated[bool, typer.Option("--check", help="Only estimate the run's needs, and try each part.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train a model with reinforcement learning.

    It trains model=NAME on tasks=PATH through harness=NAME, or on what a recipe sets. All goes to run.dir, by
    default runs/RECIPE. Ctrl-C saves the run, and the same command resumes it.

    \b
    Examples:
      clawtree train demo
      clawtree train demo algorithm=ppo steps=5 run.dir=runs/ppo
      clawtree train demo harness=claude-code run.dir=runs/claude-code --check
    """
    from clawtree import api

    settings = settings_from(args)
    with redirect_stdout(sys.stderr):
        summary = api.check(settings) if check else api.train(settings)
    report(summary, as_json)


def collect(args: SettingsArgs = None, as_json: AsJson = False) -> None:
    """Record a teacher's good rollouts, for `sft`.

    The teacher works on tasks=PATH through harness=NAME. It is endpoint=URL or model=NAME, or with
    collect.replay=true the tasks' own solutions. The same command resumes.

    \b
    Examples:
      clawtree collect demo collect.replay=true tasks.limit=16 run.dir=runs/teacher
      clawtree collect tasks=my-tasks endpoint=http://localhost:8000/v1 run.dir=runs/taught
    """
    from clawtree import api

    settings = settings_from(args)
    with redirect_stdout(sys.stderr):
        summary = api.collect(settings)
    if as_json:
        print_json(summary)
    else:
        show_evaluation(summary)
        report({key: summary[key] for key in ("kept", "chats", "file")}, as_json=False)


def sft(args: SettingsArgs = None, as_json: AsJson = False) -> None:
    """Fine-tune a model on a teacher's rollouts, or on chats.

    It trains model=NAME on sft.data, which is a run of `collect` or a file of chats in JSON Lines, JSON or Parquet.
    The same command resumes. `train model=RUN` goes on from the result.

    \b
    Example:
      clawtree sft demo sft.data=runs/teacher run.dir=runs/sft
    """
    from clawtree import api
    from clawtree.proxy.hidden_imports import without_torch

    settings = settings_from(args)
    with without_torch():  # This process only tokenises. A program that calls `api.sft` may want models too.
        import transformers  # noqa: F401
    with redirect_stdout(sys.stderr):
        summary = api.sft(settings)
    report(summary, as_json)


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a `train` or `sft` run.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the model.")],
    step: Annotated[
        str | None, typer.Option(metavar="N|best|last", help="A step whose checkpoint is kept. The default is `last`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's model as a Hugging Face folder.

    \b
    Examples:
      clawtree export runs/demo my-model
      clawtree export runs/demo best-model --step best
    """
    from clawtree import api

    report({"step": api.export(run, folder, step), "folder": str(folder)}, as_json)
