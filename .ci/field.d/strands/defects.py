"""What Strands does by default, shown with no harness."""

import itertools

import shops

from tests.support import field_shop as shop
from tests.support.servers import calls, says


def never_stops(mended):
    """A model that asks for the same tool 150 times is obeyed 150 times."""
    count = itertools.count()
    with shops.server(lambda _: calls(shop.STEPS[0]) if next(count) < 150 else says("Done.")) as server:
        (shops.mended if mended else shops.agent)(server.url)(shop.QUESTION)
    return len(shop.RAN) == 150


shop.show(never_stops)
