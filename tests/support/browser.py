"""Opens a page in the system's Chromium."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

from tests.support.tools import skip_outside_ci

WIDE = 1280
NARROW = 390


@contextlib.contextmanager
def open_page(path, *, width=WIDE, scheme="light"):
    """Yield a Playwright page. Fail if it logs an error, opens a dialog or loads anything else.

    Playwright runs an event loop of its own, so use this in tests that are not async.
    """
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    program = next(found, None) or skip_outside_ci("chromium is not installed")
    address = path.resolve().as_uri()
    problems = []

    def on_console(message):
        if message.type == "error":
            problems.append(message.text)

    def on_request(route):
        if route.request.url == address:
            route.continue_()
        else:
            problems.append(f"loaded {route.request.url}")
            route.abort()

    def on_dialog(dialog):
        problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as b:
        page = b.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
        page.on("console", on_console)
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("dialog", on_dialog)
        page.route("**/*", on_request)
        page.goto(address)
        yield page
    assert not problems, problems


def fits_viewport(page, width):
    """Resize the window, and return True if the page has no horizontal overflow."""
    page.set_viewport_size({"width": width, "height": 900})
    return page.evaluate("() => document.documentElement.scrollWidth <= window.innerWidth")
