"""What CrewAI does by default, shown with no harness."""

import contextlib

import shops

from tests.support import field_shop as shop


def orders_twice(mended):
    """One 401 after the order starts the task again, and the order is placed twice."""
    script = shop.failing_once(401, when=lambda asked: shop.step_of(asked) is None)
    with shops.server(script) as server, contextlib.suppress(Exception):
        (shops.mended if mended else shops.crew)(server.url).kickoff({"request": shop.QUESTION})
    return shop.RAN.count("place_order") != 1


shop.show(orders_twice)
