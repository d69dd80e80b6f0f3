"""What LiteLLM does by default, shown with no harness."""

import asyncio
import contextlib

import shops

from tests.support import field_shop as shop


def gives_up_at_once(mended):
    """With an Anthropic model, one 529 ends the run."""
    with shops.server(shop.failing_once(529)) as server, contextlib.suppress(Exception):
        asyncio.run((shops.mended if mended else shops.loop)(server.url)(shop.QUESTION))
    return "place_order" not in shop.RAN


shop.show(gives_up_at_once)
