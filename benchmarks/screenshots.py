"""Takes the README's screenshots from a running demo. Run it through `scripts/screenshots`."""

from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks import chromium_path
from benchmarks.stack import running_stack

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
WARM_UP_MS = 100_000  # Long enough for the loops to have a history.


def main() -> None:
    with running_stack("--demo") as stack, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path())
        page = browser.new_page(base_url=stack.url, viewport={"width": 1280, "height": 860})
        page.goto("/login/")
        page.fill("[name=username]", "admin")
        page.fill("[name=password]", stack.password)
        page.press("[name=password]", "Enter")
        page.wait_for_timeout(WARM_UP_MS)
        page.screenshot(path=IMAGES / "board.png")

        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 1280, "height": 1100})  # Down to the end of the graph.
        page.locator("#trouble [data-trace-id]").filter(has_text="goodbyes").get_by_role("link").first.click()
        page.wait_for_timeout(5_000)
        page.screenshot(path=IMAGES / "trace.png")


if __name__ == "__main__":
    main()
