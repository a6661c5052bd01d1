"""The `export` job: a checkpoint as a Hugging Face model folder."""

import os
import shutil

from clawtree.actors.model_files.long_context import model_for_context
from clawtree.core.errors import InputError, require
from clawtree.core.storage.checkpoints import find_damage, list_checkpoints, require_intact_model
from clawtree.core.storage.disk import atomic_folder, user_path
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.config.settings import DEFAULT_MODEL
from clawtree.jobs.evaluate.results import named_step


def export(run_dir: str | os.PathLike[str], target: str | os.PathLike[str], step: int | str | None = None) -> int:
    """Write the model of `step` (a number, `best` or `last`) in float32, with any adapter merged. Return the step."""
    run = user_path(run_dir)
    folder = user_path(target).resolve()
    checkpoints = {checkpoint.step: checkpoint for checkpoint in list_checkpoints(run)}
    require(checkpoints, f"{run} holds no checkpoint; give the folder of a training run that has saved one")
    step = named_step(run, step, max(checkpoints))
    steps = ", ".join(map(str, checkpoints))
    require(step in checkpoints, f"{run} has no checkpoint of step {step}; it has: {steps}")
    empty = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(empty, f"{folder} is not empty; name a new folder")
    checkpoint = checkpoints[step]
    damage = find_damage(checkpoint, lambda name: name.startswith(("model/", "adapter/")))
    require(not damage, f"{checkpoint.path} is damaged ({damage}); restore it, or export another step of: {steps}")
    try:
        with atomic_folder(folder) as partial:
            if checkpoint.adapter.exists():
                from clawtree.trainer.model.weight_files import merge_adapter

                settings = load_settings(run / "config.yaml")
                require_intact_model(user_path(settings.model or DEFAULT_MODEL))
                base = model_for_context(settings.model or DEFAULT_MODEL, settings.context)
                merge_adapter(checkpoint.adapter, base, partial)
            else:
                shutil.copytree(checkpoint.model, partial, dirs_exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error}); name another folder") from None
    return step
