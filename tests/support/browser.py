"""Chromium, driven by Playwright."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_PATIENCE_MS = 30_000
_LATE_REFRESH = re.compile(r"htmx:error.*(Abort|Timeout)Error")  # The page tries again. No test is of speed.


@contextmanager
def chromium():
    """The Chromium on PATH, or else the one that Playwright installed."""
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or None)
        yield browser
        browser.close()


def log_in(page, stack):
    page.goto(f"{stack.url}/login/")
    page.fill("[name=username]", "admin")
    page.fill("[name=password]", stack.password)
    page.press("[name=password]", "Enter")
    page.wait_for_url(lambda url: "/login/" not in url)


@contextmanager
def logged_in_page(browser, stack, **options):
    """A page on the board. A test that provokes console errors on purpose clears `page.errors`."""
    with browser.new_context(base_url=stack.url, viewport={"width": 1280, "height": 900}, **options) as context:
        page = context.new_page()
        page.errors = []

        def note(message):
            if message.type == "error" and not _LATE_REFRESH.search(message.text):
                page.errors.append(f"{message.text} ({message.location['url']})")

        page.on("console", note)
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        log_in(page, stack)
        yield page
        assert not page.errors, f"The browser's console shows errors: {page.errors}"
