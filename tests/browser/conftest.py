import os
import shutil
from urllib.parse import urlencode, urlsplit

import pytest
from web.explorers import explorer

_PATIENCE_MS = 20_000
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Chromium would start processes for its own address bar with every window.
    "--disable-features=InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup",
)


@pytest.fixture(scope="session")
def chromium():
    program = shutil.which("chromium")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def complaints():
    """What the page did wrong. A test that provokes an error removes it from here."""
    return []


@pytest.fixture
def page(chromium, complaints):
    """It fails the test on a console error, an uncaught exception, a dialog or an outside request."""

    def refuse(route):
        complaints.append(f"request: {route.request.url}")
        route.abort()

    def dismiss(dialog):
        complaints.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    context = chromium.new_context(viewport={"width": 1280, "height": 900})
    context.set_default_timeout(_PATIENCE_MS)
    context.route(_is_outside, refuse)
    context.on("console", lambda said: said.type == "error" and complaints.append(f"console: {said.text}"))
    context.on("weberror", lambda raised: complaints.append(f"exception: {raised.error}"))
    context.on("dialog", dismiss)
    yield context.new_page()
    context.close()
    assert complaints == []


@pytest.fixture(scope="module")
def address():
    with explorer() as address:
        yield address


@pytest.fixture
def visit(page, address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda **query: page.goto(f"{address}?{urlencode(query, doseq=True)}")


def _is_outside(url):
    parts = urlsplit(url)
    is_loopback = parts.hostname in ("127.0.0.1", "::1", "localhost")
    return parts.scheme not in ("file", "data", "blob") and not is_loopback
