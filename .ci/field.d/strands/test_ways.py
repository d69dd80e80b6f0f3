"""The other shapes of agent and tool that the adapter knows."""

import pytest
import shops
from strands import Agent, ToolContext, tool
from strands.multiagent import GraphBuilder, Swarm
from strands.tools.tools import PythonAgentTool

import replay
from tests.support import field_checks as field
from tests.support import field_shop as shop


@replay.tool(effect="read")
@tool(context=True)
def check_stock(sku: str, tool_context: ToolContext) -> str:
    """Says how many are in stock."""
    return shop.check_stock(sku)


def place_order(use, **_state):
    return {
        "toolUseId": use["toolUseId"],
        "status": "success",
        "content": [{"text": shop.place_order(**use["input"])}],
    }


def own_kinds(url):
    usual = shops.agent(url)
    order = PythonAgentTool("place_order", tool(shop.place_order).tool_spec, place_order)
    return Agent(model=usual.model, tools=[check_stock, order], callback_handler=None)


def graph(url):
    builder = GraphBuilder()
    builder.add_node(shops.agent(url), "clerk")
    return builder.build()


def swarm(url):
    return Swarm([shops.agent(url, name="clerk")])


@pytest.mark.parametrize("build", [own_kinds, graph, swarm])
def test_it_records_and_replays(tmp_path, build):
    field.replays(field.recorded(shops, build, tmp_path, tools=[]))


def test_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    field.init_lists_the_tools("agent", tmp_path)


def test_turns(tmp_path):
    field.keeps_its_conversation(shops, shops.agent, tmp_path)
