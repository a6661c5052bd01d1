"""`--verbose` in the actors: their debug logs, which Ray carries to the driver's terminal."""

import logging
from typing import Any

from clawtree.actors.runtime.telemetry.status import blank_unprintable


class _OneLine(logging.Formatter):
    """A formatter that keeps a task's or a model's text from steering the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return blank_unprintable(super().format(record))


def log_in_worker() -> None:
    """Write Clawtree's debug log to standard error. Ray calls this at the start of each worker process."""
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(name)s: %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("clawtree")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.DEBUG)


def ray_init_options(env_vars: dict[str, str] | None = None) -> dict[str, Any]:
    """Return the options of `ray.init` under which the workers log as much as this process does."""
    verbose = logging.getLogger("clawtree").isEnabledFor(logging.DEBUG)
    runtime_env: dict[str, Any] = {}
    if env_vars:
        runtime_env["env_vars"] = env_vars
    if verbose:
        runtime_env["worker_process_setup_hook"] = f"{__name__}.{log_in_worker.__name__}"
    return {"runtime_env": runtime_env or None, "log_to_driver": verbose, "logging_level": logging.ERROR}
