"""An adapter is all that a framework needs."""

from dataclasses import dataclass

import anthropic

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
