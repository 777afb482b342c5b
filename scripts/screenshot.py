"""Captures a screenshot of a result in the viewer.

Usage: python -m scripts.screenshot result.json screenshot.png [--dark] [--width 1280] [--until Colony]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from antmoot.report.writer import ensure_page

AWAIT_PAINT = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def capture_screenshot(browser: Browser, directory: Path, options: argparse.Namespace) -> None:
    scheme = "dark" if options.dark else "light"
    size = {"width": options.width, "height": 8000}  # Formulas are typeset only near the viewport.
    page = browser.new_page(viewport=size, device_scale_factor=2, color_scheme=scheme)
    page.goto(ensure_page(options.result, out=directory / "result.html").as_uri())
    last_card = page.locator(".card", has=page.get_by_role("heading", name=options.until)).last.bounding_box()
    page.evaluate(AWAIT_PAINT)
    bottom = last_card["y"] + last_card["height"] + 12
    page.screenshot(path=options.output, clip={"x": 0, "y": 0, "width": options.width, "height": bottom})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path, help="the output of antmoot ask --json")
    parser.add_argument("output", nargs="?", type=Path, default=Path("screenshot.png"))
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument("--until", default="Timeline", help="the title of the last card in the screenshot")
    options = parser.parse_args()
    with sync_playwright() as driver, tempfile.TemporaryDirectory() as directory:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        capture_screenshot(browser, Path(directory), options)


if __name__ == "__main__":
    main()
