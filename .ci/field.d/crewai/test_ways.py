"""The other shapes of agent and tool that the adapter knows."""

import pytest
import shops
from crewai.tools import BaseTool, tool

import replay
from tests.support import field_checks as field
from tests.support import field_shop as shop


class Stock(BaseTool):
    name: str = "checkStock"
    description: str = "Says how many are in stock."

    def _run(self, sku: str) -> str:
        return shop.check_stock(sku)


def classes(url):
    crew = shops.crew(url, tools=[])
    crew.tasks[0].tools = [Stock(max_usage_count=1), replay.tool(tool(shop.place_order), effect="write")]
    return crew


@pytest.mark.parametrize("build", [classes])
def test_it_records_and_replays(tmp_path, build):
    field.replays(field.recorded(shops, build, tmp_path, tools=[]))


def test_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    field.init_lists_the_tools("crew", tmp_path)


def test_turns(tmp_path):
    field.keeps_its_conversation(shops, shops.clerk, tmp_path)
