"""The `export` job: a checkpoint as a Hugging Face model folder."""

import os
import shutil

from clawtree.actors.model_files.long_context import model_for_context
from clawtree.core.errors import InputError, require
from clawtree.core.storage.checkpoints import find_damage, list_checkpoints, require_intact_model
from clawtree.core.storage.disk import atomic_folder, user_path
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.config.run_names import split_step
from clawtree.jobs.config.settings import DEFAULT_MODEL
from clawtree.jobs.plan.earlier_run import find_checkpoint


def export(run_dir: str | os.PathLike[str], target: str | os.PathLike[str], step: int | str | None = None) -> int:
    """Write the model of `step` (a number, `best` or `last`) in float32, with any adapter merged. Return the step."""
    name, own_step = split_step(run_dir)
    require(step is None or not own_step, f"{run_dir} names its step already; leave the other out")
    run = user_path(name)
    folder = user_path(target).resolve()
    checkpoint = find_checkpoint(run, own_step or step)
    steps = ", ".join(str(each.step) for each in list_checkpoints(run))
    empty = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(empty, f"{folder} is not empty; name a new folder")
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
    return checkpoint.step
