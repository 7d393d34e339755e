"""This script makes the README's picture, from the page of the README's own `check`. It needs Chromium."""

import shutil

from measure import ROOT, ascendsim, wall_s, workspace
from playwright.sync_api import sync_playwright

WIDTH, LAST_SECTION = 1040, "The cluster"

if __name__ == "__main__":
    with workspace() as folder, sync_playwright() as playwright:
        file = folder / "check.html"
        command = ascendsim("check", "examples/prefill-decode.sh", "--target", "0.26.0rc1", "--html", file)
        wall_s(command, allowed=[1], cwd=ROOT)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": WIDTH, "height": 800})
        page.goto(file.as_uri())
        box = page.locator(f"h2:text-is('{LAST_SECTION}') ~ * >> nth=0").bounding_box()
        assert box
        height = box["y"] + box["height"] + 20
        page.screenshot(
            path=ROOT / "docs/page.png", full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": height}
        )
