import pytest

from clawtree.actors.rollout.external import named_groups, routes
from clawtree.proxy.outside import client


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(client, "RETRY_S", 0.02)
    monkeypatch.setattr(routes, "MIN_SLEEP_S", 0.01)
    monkeypatch.setattr(named_groups, "POLL_S", 0.01)
