"""A live run, as Ray's dashboard and Prometheus see it."""

import json
import re
import secrets
import time
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from clawtree.actors.device.browser.chromium import find_chromium
from clawtree.actors.device.settings import DeviceSettings
from tests.support.commands import free_port, listening_hosts, metrics, started
from tests.support.monitoring import labels_of, metric_of, queried_metrics, queries
from tests.support.rollouts import COIN_CHECKER

STATUSES = {
    "RolloutWorker-0": r"policy \d+.* \| \d shell \| oldest: [abc], .*turn \d",
    "Harness-0": r"\d shell \| oldest: [abc]|idle",
    "Sandbox-0": r"\d+ sandboxes \| \d+ busy",
    "ServeReplica:Proxy": r"\d rollouts \| \d wait for the model \| furthest at turn \d|idle",
    "Engine": r"policy [1-9]\d* \| \d+ requests \| [1-9][\d,]* tokens sampled",
    "Buffer": r"\d+ queued \| \d running \| \d+ ready \| [1-9]\d* scored \| 0 faulted",
    "Learner": r"policy [1-9]\d* \| [a-z0-9 ]+ \| reward \d\.\d\d",
}
PATIENCE_MS = 120_000


def scrape(url, headers):
    time.sleep(1)
    with build_opener(ProxyHandler({})).open(Request(url, headers=headers), timeout=120) as response:
        families = text_string_to_metric_families(response.read().decode())
        return [sample for family in families for sample in family.samples if "clawtree" in sample.name]


@pytest.mark.long
def test_a_run_shows_its_actors_and_exports_its_metrics(tmp_path, recipe):
    for checker in tmp_path.glob("tasks/*/reward/reward.sh"):
        checker.write_text(f"sleep 1\n{COIN_CHECKER}")
    run, port, token = tmp_path / "runs/tiny", free_port(), secrets.token_hex(32)
    words = ["steps=1000", "tasks.heldout=null", "ray.dashboard=true", f"ray.metrics_port={port}"]
    with started(tmp_path, "train", recipe, *words, env={"RAY_AUTH_TOKEN": token}) as running:
        running.wait_until(lambda: metrics(run))
        url, headers = f"http://127.0.0.1:{port}/metrics", {"Authorization": f"Bearer {token}"}
        assert f"Prometheus metrics: {url}" in running.errors and f"clawtree view {run}" in running.errors
        (dashboard,) = re.findall(r"Ray dashboard: (http://127\.0\.0\.1:\d+)", running.errors)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=find_chromium(DeviceSettings()))
            page = browser.new_page(extra_http_headers=headers, viewport={"width": 1700, "height": 2300})
            page.set_default_timeout(PATIENCE_MS)
            page.route(lambda address: not address.startswith(dashboard), lambda route: route.abort())
            page.goto(f"{dashboard}/#/cluster")
            for actor, status in STATUSES.items():
                row = page.get_by_text(re.compile(rf"^ray::{actor} \| ({status})$"))
                expect(row).to_be_visible(timeout=PATIENCE_MS)
            page.screenshot(path=tmp_path / "cluster.png")
            page.get_by_text("ray::Buffer |").click()
            expect(page.get_by_text("clawtree-").first).to_contain_text("/Buffer", timeout=PATIENCE_MS)
            expect(page.locator("body")).to_contain_text(re.compile(STATUSES["Buffer"]), timeout=PATIENCE_MS)
            page.screenshot(path=tmp_path / "actor.png")
            browser.close()
        running.wait_until(lambda: "replies are cut off" in running.errors)
        running.wait_until(lambda: queried_metrics() <= {sample.name for sample in scrape(url, headers)})
        samples = scrape(url, headers)
        assert listening_hosts(running.family()) == {"127.0.0.1"}
        assert running.press_ctrl_c() == 130, running.errors
        assert running.errors.count("replies are cut off") == 1

    for query in queries():
        own = [sample for sample in samples if sample.name == metric_of(query)]
        assert own and all(sample.labels["run"] == "tiny" and labels_of(query) <= set(sample.labels) for sample in own)
    values, lines = {sample.name.removeprefix("ray_clawtree_"): sample.value for sample in samples}, metrics(run)
    assert values["push_seconds"] in [pytest.approx(line["time/push_s"]) for line in lines]
    assert values["logprob_gap"] in [pytest.approx(line["logprob_gap"]) for line in lines]
    assert 0 < values["trained_tokens_total"] <= sum(line["tokens/trained"] for line in lines)
    assert 0 < values["sampled_tokens_total"] < values["prompt_tokens_total"] and 0 < values["forest_sharing"] < 1
    assert values["learner_wait_seconds_total"] > 0
    assert "truncated_replies" in [each["name"] for each in json.loads((run / "summary.json").read_text())["warnings"]]
