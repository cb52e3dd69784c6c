import os
import shutil
from urllib.parse import urlencode

import pytest
from browser.actions import DESKTOP
from web.explorers import explorer
from web.workers import ForkedWorker

from tokenroof.web import jobs, routes

_PATIENCE_MS = 30_000
_BLANK_CHARTS = """window.Plotly = {
  react: (plot) => plot.replaceChildren(document.createElement("svg")), purge() {}, Plots: { resize() {} },
};"""
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Chromium would start processes for its own address bar with every window, and a new frame with every
    # page. This flag takes the place of Playwright's own, so it repeats what matters of that.
    "--disable-features=InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,"
    "RenderDocument,BackForwardCache,ProactivelySwapBrowsingInstance,SpareRendererForSitePerProcess,"
    "PaintHolding,Translate,OptimizationHints,MediaRouter,AutofillServerCommunication,LensOverlay",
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


@pytest.fixture(scope="session")
def _tab(chromium):
    """One tab for all tests, since a new one costs more than most of them do. With what it did wrong."""
    complaints = []

    def dismiss(dialog):
        complaints.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    context = chromium.new_context()
    context.set_default_timeout(_PATIENCE_MS)
    context.on("console", lambda said: said.type == "error" and complaints.append(f"console: {said.text}"))
    context.on("weberror", lambda raised: complaints.append(f"exception: {raised.error}"))
    context.on("dialog", dismiss)
    return context.new_page(), complaints


@pytest.fixture
def complaints(_tab):
    """What the page did wrong. A test that provokes an error removes it from here."""
    _, complaints = _tab
    complaints.clear()
    return complaints


@pytest.fixture
def page(_tab, complaints, request, monkeypatch, tmp_path_factory):
    """It fails the test on a console error, an uncaught exception or a dialog.

    An outside request is such an error: the browser resolves no name, and logs the failure.
    """
    page, _ = _tab
    monkeypatch.setattr(jobs, "start_worker", ForkedWorker)
    if "charts" not in request.fixturenames:
        package = tmp_path_factory.mktemp("plotly")
        (package / "package_data").mkdir()
        (package / "package_data" / "plotly.min.js").write_text(_BLANK_CHARTS)
        monkeypatch.setattr(routes, "files", lambda _: package)
    page.set_viewport_size(DESKTOP)
    yield page
    page.unroute_all(behavior="ignoreErrors")
    if page.url.startswith("http"):
        page.evaluate("sessionStorage.clear()")
    page.goto("about:blank")
    assert complaints == []


@pytest.fixture
def charts():
    """The explorer's charts stay blank in a test without this, since drawing them takes most of the time."""


@pytest.fixture(scope="session")
def address():
    with explorer() as address:
        yield address


@pytest.fixture
def visit(page, address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda **query: page.goto(f"{address}?{urlencode(query, doseq=True)}")
