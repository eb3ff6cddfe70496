import pytest
from playwright.sync_api import expect, sync_playwright
from support.browsing import find_program
from support.serving import run_server, serve
from support.shop import PAGE

BASE_URL = "/under/"
TIMEOUT_MS = 15_000
# Chromium otherwise starts renderers for its own address bar and toolbar in every new context.
DISABLED_FEATURES = (
    "InitialWebUI",
    "PreloadTopChromeWebUI",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
    "WebUIReloadButton",
    # The option replaces Playwright's own list. This entry of it keeps early input from being lost.
    "PaintHolding",
)


@pytest.fixture(scope="package")
def browser():
    chromium = find_program("chromium", "chromium-browser")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[f"--disable-features={','.join(DISABLED_FEATURES)}"]
        )


@pytest.fixture(scope="package")
def url(shop_file):
    shop = serve(
        shop_file,
        config={"plugins": {"datasette-colorhist": {"max_upload_mb": 1}}},
        settings={"base_url": BASE_URL},
    )
    with run_server(shop.app()) as origin:
        yield f"{origin}{BASE_URL}{PAGE[1:]}"


@pytest.fixture
def open_page(browser, url):
    """Opens the page as a new visitor. An error in a script fails the test."""
    errors = []

    def create_page(query="", width=1280, height=900, **options):
        context = browser.new_context(viewport={"width": width, "height": height}, **options)
        context.set_default_timeout(TIMEOUT_MS)
        # Datasette 0.65 checks for a CSRF token only when there is a cookie.
        context.add_cookies([{"name": "any", "value": "1", "url": url}])
        context.on("weberror", lambda error: errors.append(str(error.error)))
        page = context.new_page()
        page.goto(url + query)
        return page

    yield create_page
    for context in browser.contexts:
        context.close()
    # Datasette 1.0's stylesheet asks for view transitions, which a quick navigation aborts.
    assert [error for error in errors if not error.startswith("Transition was")] == []


@pytest.fixture
def page(open_page):
    """The page, which must not be loaded again from here on."""
    page = open_page()
    page.evaluate("window.isFirstLoad = true")
    yield page
    assert page.evaluate("window.isFirstLoad")
