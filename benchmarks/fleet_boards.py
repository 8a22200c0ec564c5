"""Open boards: one in Chromium, and sockets that do what `static/js/live.js` does."""

import asyncio
import gzip
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from playwright.async_api import Page, async_playwright
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException
from websockets.typing import Origin

from benchmarks import chromium_path
from benchmarks.stack import Stack

RECONNECT_SECONDS = 1.5

# Notes the frame in which each trace is first drawn as looping.
_WATCH = """() => {
  const known = new Set();
  window.shown = {};
  const look = () => {
    for (const badge of document.querySelectorAll("#trouble [data-trace-id] .badge")) {
      const id = badge.closest("[data-trace-id]").dataset.traceId;
      if (badge.textContent !== "Looping" || known.has(id)) continue;
      known.add(id);
      requestAnimationFrame(() => (window.shown[id] = Date.now() / 1000));
    }
  };
  const changes = { childList: true, characterData: true, subtree: true };
  new MutationObserver(look).observe(document.getElementById("live"), changes);
  look();
}"""
_TAKE = "() => { const shown = window.shown; window.shown = {}; return shown; }"


@asynccontextmanager
async def open_board(stack: Stack) -> AsyncIterator[Page]:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium_path())
        page = await browser.new_page(base_url=stack.url, viewport={"width": 1280, "height": 900})
        page.set_default_timeout(120_000)
        await page.goto("/login/")
        await page.fill("[name=username]", "admin")
        await page.fill("[name=password]", stack.password)
        await page.press("[name=password]", "Enter")
        await page.wait_for_selector("#live")
        await page.evaluate(_WATCH)
        yield page
        await browser.close()


async def keep_reading(page: Page, shown: dict[str, float]) -> None:
    while True:
        shown.update(await page.evaluate(_TAKE))
        await asyncio.sleep(1)


class SocketBoard:
    def __init__(self, url: str, cookie: str) -> None:
        self.refreshes = 0
        self._url, self._cookie = url, cookie

    async def keep_watching(self) -> None:
        while True:
            with suppress(OSError, WebSocketException):
                await self._watch()
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _watch(self) -> None:
        address = f"ws{self._url.removeprefix('http')}/live"
        ask = json.dumps({"query": "", "held": "", "folded": True})
        headers = {"Cookie": self._cookie}
        async with connect(
            address, origin=Origin(self._url), additional_headers=headers, proxy=None, ping_interval=None
        ) as socket:
            await socket.send(ask)
            async for message in socket:
                if isinstance(message, bytes):
                    self.refreshes += b"data-trace-id" in gzip.decompress(message)
                    await socket.send(ask)
