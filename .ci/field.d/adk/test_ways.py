"""The other shapes of agent and tool that the adapter knows."""

import pytest
import shops
from google.adk.agents import SequentialAgent
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool, ToolContext
from google.adk.workflow import Workflow

import replay
from tests.support import field_checks as field
from tests.support import field_shop as shop


def check_stock(sku: str, tool_context: ToolContext) -> str:
    """Says how many are in stock."""
    return shop.check_stock(sku)


def runner(url):
    order = replay.tool(FunctionTool(shop.place_order), effect="write")
    return InMemoryRunner(shops.agent(url, tools=[check_stock, order]))


def app(url):
    return App(name="shop", root_agent=SequentialAgent(name="steps", sub_agents=[shops.agent(url)]))


def workflow(url):
    return Workflow(name="steps", edges=[("START", shops.agent(url))])


@pytest.mark.parametrize("build", [runner, app, workflow])
def test_it_records_and_replays(tmp_path, build):
    field.replays(field.recorded(shops, build, tmp_path, tools=[]))


def test_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    field.init_lists_the_tools("agent", tmp_path)


def test_turns(tmp_path):
    field.keeps_its_conversation(shops, shops.agent, tmp_path)
