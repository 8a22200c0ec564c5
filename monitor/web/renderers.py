"""Child processes that render boards."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from monitor.core.children import Children

T = TypeVar("T")

children = Children(2)


async def run(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.wrap_future(children.submit(work, *arguments))
