"""The `clawtree` command. Wrong input exits with 2, a failure with 1, and Ctrl-C with 130.

So that help comes at once, each command imports what does its work only when it runs.
"""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from clawtree.cli.commands import (
    assistant,
    calibration,
    doctor,
    evaluation,
    grounding,
    images,
    serving,
    synthesis,
    tasks,
    training,
)
from clawtree.cli.group import Commands
from clawtree.cli.viewer.command import view
from clawtree.core.errors import ClawtreeError, InputError
from clawtree.jobs.reporting.terminal import console, printable, show_log

VERBOSE = "--verbose"
"""The one option that every command takes, in any place."""
GC_THRESHOLD = 50_000
"""The new objects between two garbage collections. At Python's 700, collecting takes a seventh of the imports."""
_HELP = """Train, evaluate and serve models through unmodified agent harnesses.

\b
Begin here:
  clawtree doctor                    # what this machine can run
  clawtree train demo                # train a small model; a CPU will do
  clawtree view runs/demo            # its curves and rollouts, in a browser
  clawtree tasks new my-tasks/first  # a task of your own, to edit

Most commands take a RECIPE, which is a shipped name or a YAML file, and then KEY=VALUE for any setting.
docs/settings.md lists them all. Each command's --help has examples.
With --verbose, any command also shows its debug log, and that of its actors.
"""

app = Commands(_HELP)
app.command()(doctor.doctor)
app.command()(training.train)
app.command()(view)
app.command("eval")(evaluation.evaluate)
app.command()(evaluation.compare)
app.command()(evaluation.replay)
app.command()(training.collect)
app.command()(training.sft)
app.command()(training.export)
app.command()(serving.serve)
app.command()(serving.client)
app.command()(images.prune)
tasks.app.command()(synthesis.synth)
tasks.app.command()(calibration.calibrate)
app.add_typer(tasks.app, name="tasks")
app.add_typer(grounding.app, name="grounding")
app.add_typer(assistant.app, name="assistant")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print(f"clawtree {metadata.version('clawtree')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Declare the options that stand before any command."""


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Show the log, and turn Clawtree's own errors into a message and an exit code."""
    show_log()
    try:
        yield
    except ClawtreeError as error:
        console.print(f"clawtree: {printable(str(error))}")
        sys.exit(2 if isinstance(error, InputError) else 1)


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    arguments = [argument for argument in sys.argv[1:] if argument != VERBOSE]
    with reporting_errors():
        if VERBOSE in sys.argv[1:]:
            logging.getLogger("clawtree").setLevel(logging.DEBUG)
        app(arguments, prog_name="clawtree")


if __name__ == "__main__":
    main()
