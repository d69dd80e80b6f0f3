"""The other shapes of agent and tool that the adapter knows."""

import pytest
import shops
from llama_index.core.agent.workflow import AgentWorkflow
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context

import replay
from tests.support import field_checks as field
from tests.support import field_shop as shop


async def check_stock(state: Context, sku: str) -> str:
    """Says how many are in stock."""
    return shop.check_stock(sku)


def team(url):
    tools = [check_stock, replay.tool(FunctionTool.from_defaults(shop.place_order), effect="write")]
    clerk = shops.calling(url, tools=tools, name="clerk", description="Sells.")
    return AgentWorkflow(
        [clerk, shops.calling(url, tools=[], name="boss", description="Idles.")], root_agent="clerk"
    )


@pytest.mark.parametrize("build", [team])
def test_it_records_and_replays(tmp_path, build):
    field.replays(field.recorded(shops, build, tmp_path, tools=[]))


def test_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    field.init_lists_the_tools("calling", tmp_path)


def test_turns(tmp_path):
    field.keeps_its_conversation(shops, shops.calling, tmp_path)
