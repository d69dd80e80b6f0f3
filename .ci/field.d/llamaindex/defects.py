"""What LlamaIndex does by default, shown with no harness."""

import asyncio
import contextlib

import shops

from tests.support import field_shop as shop


async def ask(agent):
    return await agent.run(shop.QUESTION)


def runs_a_cut_call(mended):
    """An order for 25 is cut off after the 2, and an order for 2 is placed."""
    with shops.server(shop.cut_off) as server, contextlib.suppress(RuntimeError):
        asyncio.run(ask((shops.mended if mended else shops.calling)(server.url)))
    return "place_order" in shop.RAN


shop.show(runs_a_cut_call)
