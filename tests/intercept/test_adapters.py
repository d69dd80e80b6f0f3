"""An adapter is all that a framework needs."""

import importlib
import sys
from dataclasses import dataclass

import anthropic
import pytest

import replay
from replay.experimental import Adapter, Contexts, FrameworkTool, Output, adapter
from replay.inprocess.adapters import registry
from replay.inprocess.adapters.adapter import is_a
from tests.support.servers import model_server, says


@dataclass
class Office:
    opened: int


@dataclass
class Skill:
    title: str
    work: object


@dataclass
class Crew:
    url: str
    skills: list


@dataclass
class Minutes:
    conclusion: dict


class Crews(Adapter):
    """A framework in which the general rules find no way in, no tool and no answer."""

    contexts = Contexts(packages=(__name__.partition(".")[0],), classes=("Office",))

    def converse(self, agent):
        if not is_a(agent, __name__, "Crew"):
            return None
        history = []

        def take(turn):
            history.append({"role": "user", "content": turn})
            with anthropic.Anthropic(base_url=agent.url, api_key="test") as client:
                sku = client.messages.create(model="m", max_tokens=9, messages=history).content[0].text
            history.append({"role": "assistant", "content": sku})
            left = agent.skills[0].work(Office(id(history)), sku)
            return Minutes({"left": left, "messages": len(history)})

        return take

    def own_tools(self, agent):
        return agent.skills if is_a(agent, __name__, "Crew") else None

    def read_tools(self, thing):
        return [FrameworkTool(thing.title, (thing.work,))] if is_a(thing, __name__, "Skill") else None

    def result_in(self, thing):
        return Output(thing.conclusion) if is_a(thing, __name__, "Minutes") else None


def test_one_adapter_runs_a_framework_and_finds_its_tools_and_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "ADAPTERS", [*registry.ADAPTERS])
    adapter(Crews)
    ran = []

    def count(place: Office, sku):
        ran.append(sku)
        return 3

    with model_server([says("A1"), says("A1")]) as server:
        crew = Crew(server.url, [Skill("stock", count)])
        scenario = replay.Scenario(
            name="crew", agent=crew, turns=["Hi", "And?"], cassette=tmp_path / "c.cassette"
        )
        scenario.run_sync(mode="record")
    result = scenario.run_sync(mode="replay")
    assert ran == ["A1", "A1"]
    calls = result.trace.get_all_tool_calls()
    assert [(call.name, call.parameters) for call in calls] == [("stock", {"sku": "A1"})] * 2
    assert result.answer == '{"left":3,"messages":4}'


LIBRARY = """
class Tool:
    def __init__(self, function):
        self.name, self.entrypoint = function.__name__, function


class Toolkit:
    def __init__(self, *functions):
        self.name, self.functions = "kit", {function.__name__: Tool(function) for function in functions}


def think(**arguments):
    return "Hmm."


class Agent:
    def __init__(self, ask, tools, members=()):
        self.ask, self._tools, self.members, self.tool_hooks = ask, [*tools, Tool(think)], members, [ask]

    def run(self, *, task):
        name = self.ask(task)
        found = self.members[0]._tools[0].functions[name].entrypoint("A1")
        return {"messages": [{"source": "user", "content": task}, {"source": "clerk", "content": found}]}
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A framework that has no adapter, where an installer would put it."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "guildhall.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("guildhall")
    del sys.modules["guildhall"]


def test_a_framework_with_no_adapter_is_run_and_its_tools_are_found(tmp_path, library):
    ran = []

    def stock(sku):
        ran.append(sku)
        return "3 left"

    def ask(task):
        with anthropic.Anthropic(base_url=server.url, api_key="test") as client:
            messages = [{"role": "user", "content": task}]
            return client.messages.create(model="m", max_tokens=9, messages=messages).content[0].text

    agent = library.Agent(ask, [], [library.Agent(ask, [library.Toolkit(stock)])])
    tools = [replay.tool("stock", effect="read")]
    scenario = replay.Scenario(
        name="hall", agent=agent, input="Hi", tools=tools, cassette=tmp_path / "a.cassette"
    )
    with model_server([says("stock")]) as server:
        scenario.run_sync(mode="record")
    result = scenario.run_sync(mode="replay")
    assert (result.answer, ran) == ("3 left", ["A1"])
    assert {name: info.effect for name, info in result.trace.harness.tools.items()} == {"stock": "read"}


def test_only_an_adapter_can_be_registered():
    with pytest.raises(replay.UsageError, match="subclass of"):
        adapter(Crews())
