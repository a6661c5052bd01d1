"""Keeping Ray's agent from growing with every status.

It labels its own metrics with process titles, and forgets old ones only when it is scraped.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from urllib.request import ProxyHandler, Request, build_opener

from clawtree.actors.runtime.cluster import metrics_url
from clawtree.actors.runtime.ray_internals import auth_headers
from clawtree.actors.runtime.telemetry.status import TITLES_VARIABLE

SWEEP_EVERY_S = 300


@contextmanager
def sweeping_old_titles() -> Iterator[None]:
    """Scrape this node's metrics within the context, since most runs have no Prometheus."""
    ended = threading.Event()
    if os.environ.get(TITLES_VARIABLE) == "1" and (url := metrics_url()):
        request = Request(url, headers=auth_headers())
        threading.Thread(target=_sweep, args=(request, ended), name="sweeping", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _sweep(request: Request, ended: threading.Event) -> None:
    direct = build_opener(ProxyHandler({}))
    while not ended.wait(SWEEP_EVERY_S):
        with suppress(OSError, HTTPException), direct.open(request, timeout=60) as response:
            response.read()
