"""The other shapes of agent and tool that the adapter knows."""

import pytest
import shops
from smolagents import CodeAgent, Tool, tool

import replay
from tests.support import field_checks as field
from tests.support import field_shop as shop


class Stock(Tool):
    name, description, output_type = "check_stock", "Says how many are in stock.", "string"

    def __init__(self):
        self.inputs = {"sku": {"type": "string", "description": "The article."}}
        super().__init__()

    def forward(self, sku):
        return shop.check_stock(sku)


def classes(url):
    tools = [Stock(), replay.tool(tool(shop.place_order), effect="write")]
    helper = shops.calling(url, tools=[], name="helper", description="Helps.")
    return CodeAgent(
        tools, helper.model, managed_agents=[helper], return_full_result=True, verbosity_level=-1
    )


@pytest.mark.parametrize("build", [classes])
def test_it_records_and_replays(tmp_path, build):
    field.replays(field.recorded(shops, build, tmp_path, tools=[]))


def test_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    field.init_lists_the_tools("coding", tmp_path)


def test_turns(tmp_path):
    field.keeps_its_conversation(shops, shops.coding, tmp_path)
