"""Opening a page in headless Chromium."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

import pytest

LAPTOP = {"width": 1366, "height": 768}


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@contextmanager
def tab(browser, address, *, refusals=False, **options):
    """Leaving the context fails if the page logged an error or fetched anything from elsewhere.

    With `refusals`, requests that fail are expected. `options` are those of a new page.
    """
    page, faults = browser.new_page(**{"viewport": LAPTOP} | options), []
    allowed = ("file:", "data:", "blob:", urljoin(address, "/"))

    def logged(message):
        if message.type == "error" and not (refusals and "Failed to load" in message.text):
            faults.append(message.text)

    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", logged)
    page.on(
        "request", lambda request: request.url.startswith(allowed) or faults.append(request.url)
    )
    page.goto(address)
    try:
        yield page
    finally:
        page.close()
    assert not faults


@contextmanager
def opened(path_or_address):
    """One page, in a browser of its own."""
    address = path_or_address.as_uri() if isinstance(path_or_address, Path) else path_or_address
    with chromium() as browser, tab(browser, address) as page:
        yield page
