import pytest
from playwright.sync_api import expect, sync_playwright

from clawtree.actors.device.browser.chromium import find_chromium
from clawtree.actors.device.settings import DeviceSettings

DEADLINE_MS = 120_000
expect.set_options(timeout=DEADLINE_MS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(DeviceSettings()))


@pytest.fixture
def page(browser):
    """A script error, a breach of the page's policy or a request to another host fails the test."""
    page, errors = browser.new_page(), []
    page.set_default_timeout(DEADLINE_MS)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or errors.append(request.url))
    yield page
    page.close()
    assert not errors


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("clawtree.core.storage.index.chunks.cache_folder", lambda: tmp_path_factory.getbasetemp())
