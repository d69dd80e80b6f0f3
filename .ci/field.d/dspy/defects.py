"""What DSPy does by default, shown with no harness."""

import contextlib

import dspy
import shops

from tests.support import field_shop as shop

dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)


def runs_a_cut_call(mended):
    """An order for 25 is cut off after the 2, and an order for 2 is placed."""
    with shops.server(shop.cut_off) as server, contextlib.suppress(Exception):
        (shops.mended if mended else shops.react)(server.url)(request=shop.QUESTION)
    return "place_order" in shop.RAN


shop.show(runs_a_cut_call)
