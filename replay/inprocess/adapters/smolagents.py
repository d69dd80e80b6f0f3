"""smolagents' agents, which call tools or write code, and their tools."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from replay.inprocess.adapters import holdings
from replay.inprocess.adapters.adapter import Adapter, FrameworkTool, Output, TakeTurn, as_first_seen, is_a


class Smolagents(Adapter):
    tool_methods = ("forward",)

    def converse(self, agent: Any) -> TakeTurn | None:
        if not _is_agent(agent):
            return None
        # The variables that the model's code has set outlast `reset`.
        for part in holdings.parts_of(agent):
            if isinstance(state := vars(part).get("state") if hasattr(part, "__dict__") else None, dict):
                part.state = dict(as_first_seen(part, state.copy))
        turns = itertools.count()

        def take(task: Any) -> Any:
            result = agent.run(task, reset=not next(turns))
            return result if isinstance(result, str) or self.result_in(result) else Output(result)

        return take

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        if not _is_agent(agent):
            return None
        team = list(filter(_is_agent, holdings.parts_of(agent)))
        managed = [FrameworkTool(name, ()) for member in team for name in member.managed_agents]
        return [*(tool for member in team for tool in member.tools.values()), *managed]

    def result_in(self, thing: Any) -> Any:
        is_last = is_a(thing, "smolagents.agents", "RunResult", "FinalAnswerStep")
        return Output(thing.output) if is_last else None

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if is_a(thing, "smolagents.default_tools", "FinalAnswerTool"):
            return [FrameworkTool(thing.name, ())]
        if not is_a(thing, "smolagents.tools", "Tool"):
            return None
        from_mcp = type(thing).__module__.startswith("mcpadapt.")
        return [] if from_mcp else [FrameworkTool(thing.name, (thing.forward,))]


def _is_agent(agent: object) -> bool:
    return is_a(agent, "smolagents.agents", "MultiStepAgent")
