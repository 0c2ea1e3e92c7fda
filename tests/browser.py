"""Opening a page in headless Chromium, or in Firefox."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

import pytest
from programs import free_port, running

LAPTOP = {"width": 1366, "height": 768}


def _program(*names):
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"needs {names[0]} on the PATH")
    return program


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = _program("chromium", "chromium-browser", "google-chrome")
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
    assert not faults, faults


@contextmanager
def opened(path_or_address):
    """One page, in a browser of its own."""
    address = path_or_address.as_uri() if isinstance(path_or_address, Path) else path_or_address
    with chromium() as browser, tab(browser, address) as page:
        yield page


@contextmanager
def firefox(profile):
    """One page. Playwright drives only its own build of Firefox, so this is by Marionette."""
    from marionette_driver.marionette import Marionette

    program, port = _program("firefox", "firefox-esr"), free_port()
    (profile / "user.js").write_text(f'user_pref("marionette.port", {port});')
    command = (program, "--headless", "--marionette", "--no-remote", "--profile", profile)
    with running(*command, log=profile / "log.txt"):
        driver = Marionette("127.0.0.1", port=port)
        driver.raise_for_port(timeout=120)
        driver.start_session()
        driver.set_window_rect(**LAPTOP)
        try:
            yield _FirefoxPage(driver)
        finally:
            driver.cleanup()


class _FirefoxPage:
    """The few calls of a Playwright page that the editor's main tests make."""

    def __init__(self, driver):
        self._driver, self.goto, self.reload = driver, driver.navigate, driver.refresh
        self.mouse = self.keyboard = self

    def evaluate(self, expression):
        return self._driver.execute_script(f"return {expression}", sandbox=None)

    def click(self, selector):
        self._driver.find_element("css selector", selector).click()

    def move(self, x, y):
        self._pointer().pointer_move(round(x), round(y), duration=0).perform()

    def down(self):
        self._pointer().pointer_down().perform()

    def up(self):
        self._pointer().pointer_up().perform()

    def press(self, combination):
        from marionette_driver.keys import Keys

        names = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", combination.replace("Digit", "")).split("+")
        keys = [name if len(name) == 1 else getattr(Keys, name.upper()) for name in names]
        sequence = self._driver.actions.sequence("key", "keyboard")
        for key in keys:
            sequence.key_down(key)
        for key in reversed(keys):
            sequence.key_up(key)
        sequence.perform()

    def type(self, text):
        self._driver.actions.sequence("key", "keyboard").send_keys(text).perform()

    def _pointer(self):
        return self._driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
