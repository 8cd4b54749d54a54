import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.prerequisites import require_dependency, wait_until

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
TIMEOUT_MS = 45_000  # Only a failing test waits this long, even on a loaded machine.
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="package")
def chromium():
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = require_dependency(
        next(filter(None, map(shutil.which, names)), None), "Chromium on PATH"
    )
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Playwright leaves an event loop running on this thread, so Django would raise
        # SynchronousOnlyOperation.
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        browser = playwright.chromium.launch(
            executable_path=path, args=[*OFFLINE_FLAGS, "--disable-gpu"]
        )
        yield browser
        browser.close()


@pytest.fixture
def new_page(chromium):
    """Return a factory of anonymous pages.

    A script error, a CSP violation or a request to another origin fails the test.
    """
    contexts, errors = [], []

    def create_page(site, **options):
        defaults = {"viewport": {"width": 1366, "height": 900}}
        contexts.append(chromium.new_context(base_url=site.base_url, **defaults | options))
        page = contexts[-1].new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", errors.append)
        page.on("console", lambda m: "Content Security Policy" in m.text and errors.append(m.text))
        page.on(
            "request", lambda r: r.url.startswith((site.base_url, "data:")) or errors.append(r.url)
        )
        return page

    yield create_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def open_page(new_page):
    """Return a factory of logged-in pages."""

    def open_logged_in_page(site, username, path="/", **options):
        page = new_page(site, **options)
        if not hasattr(site, "passwords"):  # Only tests of an Installation use the login form.
            session_id = site.create_session_client(username).cookies["sessionid"]
            page.context.add_cookies(
                [{"name": "sessionid", "value": session_id, "url": site.base_url}]
            )
            page.goto(path)
            return wait_for_handlers(page)
        page.goto(f"/accounts/login/?next={path}")
        page.fill("[name=username]", username)
        page.fill("[name=password]", site.passwords[username])
        page.click("button.primary")
        page.wait_for_url(lambda url: "/accounts/login/" not in url)
        return wait_for_handlers(page)

    return open_logged_in_page


def wait_for_handlers(page):
    """The chat page binds its buttons only after an API request, and loses an earlier click."""
    wait_until(lambda: page.evaluate("document.querySelector('#abilities')?.onclick !== null"))
    return page


def click_button(container, name):
    container.get_by_role("button", name=name, exact=True).click()


def save_screenshot(page, name):
    if directory := os.environ.get("TEST_SCREENSHOTS"):
        page.screenshot(path=Path(directory, f"{name}.png"), animations="disabled")
