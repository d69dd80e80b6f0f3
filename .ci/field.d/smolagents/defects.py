"""What smolagents does by default, shown with no harness."""

import contextlib
import time

import shops

from tests.support import field_shop as shop
from tests.support.servers import calls


def runs_a_cut_call(mended):
    """A call that was cut off is run, with the broken JSON as its argument."""

    def script(asked):
        return shops.script(asked) if shop.RAN else calls(("check_stock", '{"sku": "A'), stop="max_tokens")

    with shops.server(script) as server, contextlib.suppress(Exception):
        (shops.mended if mended else shops.calling)(server.url).run(shop.QUESTION)
    return "check_stock" in shop.RAN


def outwaits_its_limit(mended):
    """With a limit of 1 s on its code, a CodeAgent waits the 4 s that a tool takes."""

    def check_stock(sku: str) -> str:
        """Say how many of an article are in stock.

        Args:
            sku: The article's number.
        """
        time.sleep(4)
        return "3"

    tool = shops.within(0.5, check_stock) if mended else check_stock

    with shops.server() as server:
        agent = shops.coding(server.url, tools=[tool], max_steps=1, executor_kwargs={"timeout_seconds": 1})
        agent.run(shop.QUESTION)
    return agent.memory.steps[1].timing.duration >= 4


shop.show(runs_a_cut_call, outwaits_its_limit)
