"""Headless Chromium and Firefox, for the tests and benchmarks of web pages.

A test module imports the `browser` fixture, and each test that takes it then runs in both browsers.
"""

import base64
import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.print_page_options import PrintOptions
from selenium.webdriver.remote.webdriver import WebDriver
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.wait import WebDriverWait

TIMEOUT = 60  # seconds, enough for a busy machine
PROGRAMS = {
    "chromium": (("chromium", "chromium-browser"), "chromedriver"),
    "firefox": (("firefox-esr", "firefox"), "geckodriver"),
}

# Without these settings, both browsers contact their makers' hosts.
CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--force-prefers-reduced-motion",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    # Spare processes and pages that cost processor time.
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "browser.newtab.preload": False,
    "ui.prefersReducedMotion": 1,
    "browser.safebrowsing.downloads.enabled": False,
    # The panel of downloads would take the keyboard's focus from the page.
    "browser.download.alwaysOpenPanel": False,
    "browser.download.panel.shown": True,
}


class Browser:
    """Selenium's `driver`, with short forms of what the tests of a page need most."""

    def __init__(self, driver: WebDriver, downloads: Path) -> None:
        self.driver, self.downloads = driver, downloads

    def find(self, selector: str) -> WebElement:
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def find_all(self, selector: str) -> list[WebElement]:
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def run(self, script: str, *arguments: object):
        """The result of a JavaScript function body. A promise is awaited."""
        return self.driver.execute_script(script, *arguments)

    def wait_until(self, condition: Callable[[], object], message: str = "") -> None:
        replaced = [NoSuchElementException, StaleElementReferenceException]
        WebDriverWait(self.driver, TIMEOUT, 0.2, replaced).until(lambda _: condition(), message)

    def wait_for(self, words: str, selector: str) -> None:
        # Far cheaper than Selenium's `text`, which walks every element in JavaScript.
        script = "const e = document.querySelector(arguments[0]); return e?.checkVisibility() ? e.innerText : ''"
        self.wait_until(lambda: words in self.run(script, selector), f"{selector} lacks {words!r}")

    def resize(self, width: int, height: int) -> None:
        """Sets the size of the viewport, which can be narrower than a window may be."""
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)

    def scrolls_sideways(self) -> bool:
        return self.run("const root = document.documentElement; return root.scrollWidth > root.clientWidth")

    def screenshot(self, path: Path, width: int) -> None:
        """Saves the whole page at this width."""
        self.run("document.documentElement.style.scrollbarWidth = 'none'")
        self.resize(width, 800)
        self.resize(width, self.run("return document.documentElement.scrollHeight"))
        path.write_bytes(self.driver.get_screenshot_as_png())

    def printed(self) -> bytes:
        """The page as a PDF on A4, without backgrounds, as a browser prints it by default."""
        options = PrintOptions()
        options.set_page_size(PrintOptions.A4)
        options.shrink_to_fit = False
        return base64.b64decode(self.driver.print_page(options))


def find_programs(name: str) -> tuple[str, str] | None:
    """The paths of a browser and of its driver, if both are on PATH."""
    commands, driver = PROGRAMS[name]
    paths = next(filter(None, map(shutil.which, commands)), None), shutil.which(driver)
    return paths if all(paths) else None


@contextlib.contextmanager
def open_browser(name: str, downloads: Path) -> Iterator[Browser]:
    """Selenium is given the driver's path, so it downloads nothing and sends no statistics."""
    if not (programs := find_programs(name)):
        raise FileNotFoundError(f"{name} and {PROGRAMS[name][1]} must be on PATH.")
    if name == "chromium":
        options, start, service = webdriver.ChromeOptions(), webdriver.Chrome, webdriver.ChromeService
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        options.arguments.extend([*CHROMIUM_FLAGS, *["--no-sandbox"] * is_root])
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    else:
        options, start, service = webdriver.FirefoxOptions(), webdriver.Firefox, webdriver.FirefoxService
        options.add_argument("-headless")
        options.preferences.update(FIREFOX_PREFERENCES)
        options.preferences.update({"browser.download.folderList": 2, "browser.download.dir": str(downloads)})
    options.binary_location, options.enable_bidi = programs[0], True
    with start(options=options, service=service(programs[1])) as driver:
        driver.set_script_timeout(TIMEOUT)
        browser = Browser(driver, downloads)
        browser.resize(1400, 1200)
        try:
            yield browser
        finally:
            # Selenium would otherwise wait ten seconds for an idle thread as it quits.
            driver._websocket_connection.response_wait_timeout = 0


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request, tmp_path_factory):
    if not find_programs(request.param):
        pytest.skip(f"needs {request.param} and {PROGRAMS[request.param][1]} on PATH")
    with open_browser(request.param, tmp_path_factory.mktemp("downloads")) as opened:
        yield opened
