"""Headless Chromium, for looking at pages."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 740}
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on the PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        yield browser


@contextmanager
def visiting(browser, url, size=LAPTOP):
    """A page at `url`. On leaving, checks that it fits the window, logged no error and asked no other host."""
    own = "/".join(url.split("/")[:3]) + "/"
    faults = []
    with browser.new_context(viewport=size) as context:
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith((own, "data:")) or faults.append(request.url))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.goto(url)
        yield page
        assert fits(page)
    assert not faults


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
