import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the [browser] extra")
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_file(browser):
    """Return a function that opens a file. The page must log no error and request no other resource."""
    page, errors, requests, opened_urls = browser.new_page(offline=True), [], [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(path, ready_selector):
        opened_urls.append(path.as_uri())
        page.goto(path.as_uri())
        page.locator(ready_selector).first.wait_for()
        return page

    yield open_page
    page.close()
    assert (errors, requests) == ([], opened_urls)
