"""Calling the `datasets` library: late, since its import takes a second, and quietly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from clawtree.core.errors import ClawtreeError, InputError


@contextmanager
def using_datasets(problem: str, fix: str) -> Iterator[Any]:
    """Yield the `datasets` module. Whatever it raises becomes the `InputError` "PROBLEM (its cause); FIX"."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # It would report even a local file's format to its makers.
    shows_progress = datasets.is_progress_bar_enabled()
    verbosity = datasets.logging.get_verbosity()
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    try:
        yield datasets
    except ClawtreeError:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else error
        raise InputError(f"{problem} ({' '.join(str(cause or error).split())[:400]}); {fix}") from None
    finally:
        datasets.logging.set_verbosity(verbosity)
        if shows_progress:
            datasets.enable_progress_bars()
