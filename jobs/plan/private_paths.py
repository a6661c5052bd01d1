"""The paths of a run that no agent may see."""

from pathlib import Path

from clawtree.jobs.config.settings import Settings


def private_paths(settings: Settings) -> list[Path]:
    """Return the run's tasks, its folder and mirror, and the working folder's `.env`. `settings` are a plan's."""
    named = [settings.tasks.source, settings.tasks.heldout, settings.run.dir, settings.run.mirror]
    return [Path(path).expanduser().absolute() for path in [*named, ".env"] if path and "://" not in path]
