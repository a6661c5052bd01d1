"""The paths of a run that no agent may see."""

from pathlib import Path

from clawtree.bench.tables.reader import split_selectors
from clawtree.jobs.config.settings import Settings


def private_paths(settings: Settings) -> list[Path]:
    """Return the run's tasks, its folder and mirror, and the working folder's `.env`. `settings` are a plan's."""
    tasks = settings.tasks
    sources = [
        tasks.source,
        tasks.heldout,
        *(name for entry in tasks.entries for name in (entry.source, entry.heldout)),
    ]
    named = [*(split_selectors(source)[0] for source in sources if source), settings.run.dir, settings.run.mirror]
    return [Path(path).expanduser().absolute() for path in [*named, ".env"] if path and "://" not in path]
