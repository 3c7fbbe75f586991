"""A real browser. Whatever it logs as an error, and any request to another host, fails the test."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import PATIENCE

_OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


# For a module and not the session: while Playwright is open it holds this thread's event loop.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium isn't installed")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_OFFLINE) as browser:
        yield browser


@pytest.fixture
def tab(browser, provider, server):
    """Signed out. A test that causes an error takes it out of `tab.errors`."""
    with browser.new_context(base_url=server.url, reduced_motion="reduce") as context:
        tab = context.new_page()
        tab.set_default_timeout(PATIENCE * 1000)
        tab.errors = []
        tab.on("console", lambda message: message.type == "error" and tab.errors.append(message.text))
        tab.on("pageerror", lambda error: tab.errors.append(str(error)))
        tab.on("request", lambda sent: sent.url.startswith((server.url, "file:")) or tab.errors.append(sent.url))
        yield tab
    assert tab.errors == []


@pytest.fixture
def page(tab, server):
    """Signed in as the owner."""
    tab.goto(server.login_link())
    return tab
