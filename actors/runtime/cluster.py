"""Starting an embedded Ray that stays on this machine, or joining a running cluster."""

import logging
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
import ray

from clawtree.actors.runtime.agent_ports import reserved_agent_ports
from clawtree.actors.runtime.debug_log import ray_init_options
from clawtree.actors.runtime.forking.starting import FORKING_ENV, fork_server
from clawtree.actors.runtime.ray_folder import LOOPBACK_ENV, QUIET_ENV, RayFolder
from clawtree.actors.runtime.ray_internals import (
    nodes_on_loopback,
    passed_to_ray_init,
    without_idle_daemons,
    workers_launched_by,
)
from clawtree.actors.runtime.settings import RaySettings
from clawtree.actors.runtime.telemetry.dashboard import dashboard_on_demand
from clawtree.actors.runtime.telemetry.status import TITLES_VARIABLE
from clawtree.core.errors import ClawtreeError, InputError
from clawtree.proxy.server.deployment import SERVE_ENV

OBJECT_STORE_BYTES = 1 << 30
"""Weights travel in buckets, so this need not grow with the model."""
KILL_TIMEOUT_S = 3

log = logging.getLogger(__name__)


@contextmanager
def ray_cluster(settings: RaySettings, preload: Sequence[str] = ()) -> Iterator[bool]:
    """Yield whether the cluster outlives the context. A Ray that the calling program has started is used as it is.

    `preload` are modules that most workers need. A Ray that is started here imports them once for all.
    """
    if ray.is_initialized():
        yield True
    elif settings.address not in (None, "local"):
        with _joined(settings.address):
            yield True
    else:
        with _embedded(settings, preload):
            yield False


@contextmanager
def _joined(address: str | None) -> Iterator[None]:
    try:
        context = ray.init(address=address, **ray_init_options())
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"ray.address={address} cannot be joined ({cause}); start it, or leave the setting out"
        ) from None
    try:
        _announce(context.dashboard_url)
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded(settings: RaySettings, preload: Sequence[str]) -> Iterator[None]:
    """Start a private Ray, and stop exactly its processes at the end. Its logs are kept only after a crash.

    Its ports stay on loopback, with token authentication on, and it makes no outside connection.
    """
    if settings.metrics_port:
        _require_free(settings.metrics_port)
    titles = {TITLES_VARIABLE: os.environ.get(TITLES_VARIABLE, str(int(settings.dashboard)))}
    folder = RayFolder()
    variables = QUIET_ENV | LOOPBACK_ENV | SERVE_ENV | FORKING_ENV | titles | token_environment(folder.path)
    # Ray's own processes put sockets under TMPDIR, whose paths must be short. Its workers get the user's back.
    daemon_variables = folder.as_home() | {"TMPDIR": str(folder.path)}
    worker_variables = {"HOME": str(Path.home()), "TMPDIR": tempfile.gettempdir()}
    options = ray_init_options(worker_variables)
    keep_logs = False
    earlier = set(psutil.Process().children())
    started: set[psutil.Process] = set()
    with ExitStack() as stack:
        stack.enter_context(_environment(variables))
        stack.enter_context(nodes_on_loopback())
        ports = stack.enter_context(reserved_agent_ports())
        if settings.metrics_port:
            ports["metrics_export_port"] = settings.metrics_port
        try:
            try:
                launcher = stack.enter_context(fork_server(folder.path, preload, worker_variables))
                with (
                    _environment(daemon_variables),
                    passed_to_ray_init(ports),
                    without_idle_daemons(options["log_to_driver"]),
                    workers_launched_by(launcher),
                ):
                    ray.init(
                        address="local",
                        include_dashboard=False,
                        object_store_memory=OBJECT_STORE_BYTES,
                        _temp_dir=str(folder.temp_dir),
                        **options,
                    )
            finally:
                started = set(psutil.Process().children()) - earlier
            log.debug("Started a private Ray, whose logs are in %s", folder.logs)
            with dashboard_on_demand(daemon_variables) if settings.dashboard else nullcontext() as dashboard:
                _announce(dashboard)
                yield
        except Exception as error:
            keep_logs = not isinstance(error, ClawtreeError)
            raise
        finally:
            _stop(started)
            if keep_logs:
                log.warning("Ray's logs are kept in %s until the next run", folder.logs)
            else:
                folder.remove()


def _announce(dashboard: str | None) -> None:
    if dashboard:
        log.info("Ray dashboard: http://%s/#/cluster (`ray get-auth-token` prints its token)", dashboard)
    if url := metrics_url():
        log.info("Prometheus metrics: %s", url)


def metrics_url() -> str | None:
    """Return the URL of this node's Prometheus metrics, if it exports any."""
    here = ray.get_runtime_context().get_node_id()
    for node in ray.nodes():
        if node["NodeID"] == here and node["MetricsExportPort"] > 0:
            return f"http://{node['NodeManagerAddress']}:{node['MetricsExportPort']}/metrics"
    return None


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(
            f"ray.metrics_port={port} cannot be used ({os.strerror(error.errno or 0)}); give another"
        ) from None


def token_environment(folder: Path) -> dict[str, str]:
    """Return the variables that name the user's usual Ray token, which opens the dashboard. It is made if need be."""
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        return {}
    for path in (Path.home() / ".ray" / "auth_token", folder / "auth_token"):
        with suppress(OSError):
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                path.touch(0o600)
                path.write_text(secrets.token_hex(32))
            break
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def _stop(started: set[psutil.Process]) -> None:
    """Shut Ray down, and end what remains of its processes. Ray itself leaves its workers to notice on their own."""
    processes = set(started)
    for process in started:
        with suppress(psutil.Error):
            processes.update(process.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        deadline = time.monotonic() + KILL_TIMEOUT_S
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    """Return whether a process still runs. An orphan that has ended may wait long for init to collect it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
