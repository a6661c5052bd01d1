import json
import logging
import re
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest

from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.ray_internals import auth_headers
from clawtree.actors.runtime.settings import RaySettings
from tests.support.commands import alive, listening_hosts, wait_until


def family():
    return alive(psutil.Process().children(recursive=True))


def dashboards():
    return [process for process in family() if any(word.endswith("/dashboard.py") for word in process.cmdline())]


@pytest.mark.slow
def test_the_dashboard_starts_when_it_is_opened_asks_for_the_token_and_ends_with_ray(caplog):
    caplog.set_level(logging.INFO, "clawtree")
    before = set(family())
    with ray_cluster(RaySettings()):
        (url,) = re.findall(r"Ray dashboard: (http://127\.0\.0\.1:\d+)", caplog.text)

        def get(path, headers):
            with build_opener(ProxyHandler({})).open(Request(url + path, headers=headers), timeout=300) as response:
                return json.load(response)

        assert not dashboards()
        assert get("/api/v0/nodes", auth_headers())["data"]["result"]["total"] == 1
        with pytest.raises(HTTPError, match="401"):
            get("/api/v0/nodes", {})
        started = set(family()) - before
        assert listening_hosts(started) == {"127.0.0.1"}
        home = dashboards()[0].environ()["HOME"]
        assert "type: local" in Path(home, "ray_bootstrap_config.yaml").read_text()  # It asks no cloud who it is.
    wait_until(lambda: not alive(started), 60)
