"""Names of a run's checkpoints: `RUN` for its last, `RUN@STEP` with a number, `best` or `last`, or their folders."""

import os
import re
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.storage.checkpoints import Checkpoint, list_checkpoints
from clawtree.core.storage.disk import user_path
from clawtree.core.storage.run_folder import is_run, open_run
from clawtree.jobs.config.recipe import read_recipe
from clawtree.jobs.config.run_names import split_step

_CHECKPOINT = re.compile(r"step-(\d+)")


def named_step(run_dir: Path, name: int | str | None, last: int) -> int:
    """Return the step that a number, `best` or `last` stands for."""
    word = "last" if name is None else str(name).strip().lower()
    if word.isdecimal():
        return int(word)
    require(word in ("best", "last"), f"`{name}` names no step of {run_dir}; give a number, `best` or `last`")
    step = last if word == "last" else open_run(run_dir).read_summary().get("best_step")
    if step is None:
        raise InputError(f"{run_dir} has no best step, since no trained step has a held-out score; give a number")
    return step


def find_checkpoint(run_dir: Path, name: int | str | None) -> Checkpoint:
    """Return a run's checkpoint of a named step, by default the last."""
    checkpoints = {checkpoint.step: checkpoint for checkpoint in list_checkpoints(run_dir)}
    require(checkpoints, f"{run_dir} holds no checkpoint; give a run of `train` or `sft` that has saved one")
    step = named_step(run_dir, name, max(checkpoints))
    steps = ", ".join(map(str, checkpoints))
    require(step in checkpoints, f"{run_dir} has no checkpoint of step {step}; it has: {steps}")
    return checkpoints[step]


def run_and_step(model: str) -> tuple[Path, str] | None:
    """Return the run and the step that a model's name stands for, if it names any. An empty step is the last."""
    name, step = split_step(model)
    path = user_path(name)
    if is_run(path):
        return path, step
    require(not step, f"{model} names a step, but {name} is no run folder; give the run.dir of `train` or `sft`")
    numbered = _CHECKPOINT.fullmatch(path.name)
    if numbered and path.parent.name == "checkpoints" and is_run(path.parent.parent):
        return path.parent.parent, numbered[1]
    return None


def resolve_model(model: str, renderer: str = "auto") -> tuple[str, str]:
    """Return the folder and the renderer of a model that is named by a run. Any other comes back as it is.

    Step 0 is the model that the run began with.
    """
    found = run_and_step(model)
    if found is None:
        return model, renderer
    run_dir, step = found
    if step.isdecimal() and int(step) == 0:
        folder = str(read_recipe(run_dir / "config.yaml")["model"])
    else:
        checkpoint = find_checkpoint(run_dir, step or None)
        require(
            checkpoint.model.is_dir(),
            f"{model} holds an adapter; merge it first with `clawtree export {run_dir} DIR --step {checkpoint.step}`",
        )
        folder = os.fspath(checkpoint.model.absolute())
    return folder, _renderer_of(run_dir) if renderer == "auto" else renderer


def _renderer_of(run_dir: Path) -> str:
    """Return the renderer that a run trained with. `auto` may have chosen it by a hub name that a checkpoint lacks."""
    from clawtree.proxy.rendering.family_renderer import needed_family

    stored = read_recipe(run_dir / "config.yaml")
    choice = str(stored.get("proxy.renderer", "auto"))
    if choice != "auto":
        return choice
    return needed_family(str(stored.get("model", ""))) or "auto"
