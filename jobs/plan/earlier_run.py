"""Resolving `model=RUN`, which continues from the last checkpoint of an earlier run."""

from clawtree.core.errors import require
from clawtree.core.storage.checkpoints import list_checkpoints
from clawtree.core.storage.disk import user_path
from clawtree.jobs.config.recipe import read_recipe


def model_of_run(run: str) -> str:
    """Return the model folder of a run's last checkpoint."""
    checkpoints = list_checkpoints(user_path(run))
    require(checkpoints, f"model={run} is a run with no checkpoint; give one of `sft` or `train` that has saved one")
    require(checkpoints[-1].model.is_dir(), f"model={run} holds an adapter; merge it with `clawtree export` first")
    return str(checkpoints[-1].model.absolute())


def renderer_of_run(run: str) -> str:
    """Return the renderer that a run trained with. `auto` may have chosen it by a hub name that a checkpoint lacks."""
    from clawtree.proxy.rendering.family_renderer import needed_family

    stored = read_recipe(user_path(run) / "config.yaml")
    choice = str(stored.get("proxy.renderer", "auto"))
    if choice != "auto":
        return choice
    return needed_family(str(stored.get("model", ""))) or "auto"
