"""The other shapes of agent and tool that the adapter knows."""

import dspy
import pytest
import shops

import replay
from tests.support import field_checks as field
from tests.support import field_shop as shop


async def check_stock(sku: str) -> str:
    """Says how many are in stock."""
    return shop.check_stock(sku)


def awaiting(url):
    return shops.react(url, tools=[check_stock, replay.tool(dspy.Tool(shop.place_order), effect="write")])


@pytest.mark.parametrize("build", [awaiting])
def test_it_records_and_replays(tmp_path, build):
    field.replays(field.recorded(shops, build, tmp_path, tools=[]))


def test_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    field.init_lists_the_tools("react", tmp_path)
