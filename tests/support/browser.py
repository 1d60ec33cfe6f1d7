"""A real browser. Import `page` into a test module to use it as a fixture."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def page():
    """A headless Chromium tab. The test fails if a script throws, or if the page asks another host for anything."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    faults = []

    def is_outside(url):
        return urlsplit(url).hostname not in (None, "127.0.0.1", "localhost")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        tab = browser.new_page(viewport={"width": 1240, "height": 900})
        tab.set_default_timeout(120_000)
        tab.on("pageerror", faults.append)
        tab.route(is_outside, lambda route: (faults.append(route.request.url), route.abort()))
        yield tab
        browser.close()
    assert not faults
