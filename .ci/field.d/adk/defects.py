"""What Google's ADK does by default, shown with no harness."""

import asyncio
import contextlib

import shops
from google.adk.runners import InMemoryRunner

from tests.support import field_shop as shop
from tests.support.servers import Response


def answers(mended, url, **settings):
    runner = InMemoryRunner((shops.mended if mended else shops.agent)(url, **settings))
    with contextlib.suppress(Exception):
        return (
            asyncio.run(runner.run_debug(shop.QUESTION, quiet=True))[-1].content.parts[0].text == shop.ANSWER
        )
    return False


def gives_up_at_once(mended):
    """One 503 from the model ends the run."""
    with shops.server() as server:
        usual = server.handler
        busy = Response({"error": {"code": 503, "message": "Overloaded.", "status": "UNAVAILABLE"}}, 503)
        server.handler = lambda request: usual(request) if server.requests[1:] else busy
        return not answers(mended, server.url)


def ends_with_a_tools_error(mended):
    """A tool's exception ends the run, and the model is not told."""

    def check_stock(sku: str) -> str:
        raise ConnectionError("The warehouse is down.")

    with shops.server() as server:
        return not answers(mended, server.url, tools=[check_stock, shop.place_order])


shop.show(gives_up_at_once, ends_with_a_tools_error)
