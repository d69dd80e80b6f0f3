"""CrewAI's crews, agents and tools."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from replay.errors import UsageError
from replay.inprocess.adapters.adapter import (
    Adapter,
    FrameworkTool,
    Output,
    TakeTurn,
    as_first_seen,
    environment,
    is_a,
    user_message,
)

_DELEGATION = ("delegate_work_to_coworker", "ask_question_to_coworker")
_RESULTS = {
    "crewai.crews.crew_output": "CrewOutput",
    "crewai.lite_agent_output": "LiteAgentOutput",
    "crewai.tasks.task_output": "TaskOutput",
}


class CrewAI(Adapter):
    tool_methods = ("to_structured_tool", "run")
    hooks = (environment(CREWAI_DISABLE_TELEMETRY="true", CREWAI_TRACING_ENABLED="false"),)

    def converse(self, agent: Any) -> TakeTurn | None:
        # Each run has a copy, since an agent counts its retries and caches its tools' results for life.
        for tool in self.own_tools(agent) or ():
            _recount(tool)
        if _is_agent(agent):
            return _Conversation(agent.copy()).take
        if not _is_crew(agent):
            return None
        crew = agent.copy()
        names = sorted(filter(str.isidentifier, crew.fetch_inputs()))
        return lambda turn: crew.kickoff(inputs=_inputs(turn, names))

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        if _is_agent(agent):
            return agent.tools or []
        if not _is_crew(agent):
            return None
        members = [*agent.agents, *(task.agent for task in agent.tasks), agent.manager_agent]
        tools = [tool for holder in (*members, *agent.tasks) if holder for tool in holder.tools or ()]
        delegates = agent.process == "hierarchical" or any(item and item.allow_delegation for item in members)
        return [*tools, *(FrameworkTool(name, ()) for name in _DELEGATION if delegates)]

    def result_in(self, thing: Any) -> Any:
        return Output(thing.raw) if any(is_a(thing, *result) for result in _RESULTS.items()) else None

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if is_a(thing, "crewai.tools.mcp_native_tool", "MCPNativeTool"):
            return []
        if is_a(thing, "crewai.tools.agent_tools.base_agent_tools", "BaseAgentTool"):
            return [FrameworkTool(_name(thing), ())]
        if is_a(thing, "crewai.tools.base_tool", "Tool") or is_a(
            thing, "crewai.tools.structured_tool", "CrewStructuredTool"
        ):
            return [FrameworkTool(_name(thing), (thing.func,))]
        if is_a(thing, "crewai.tools.base_tool", "BaseTool"):
            own = (body for body in (thing._run, thing._arun) if body.__module__ != "crewai.tools.base_tool")
            return [FrameworkTool(_name(thing), tuple(own))]
        return None


def _is_agent(agent: object) -> bool:
    return is_a(agent, "crewai.agent.core", "Agent")


def _is_crew(agent: object) -> bool:
    return is_a(agent, "crewai.crew", "Crew")


def _recount(tool: Any) -> None:
    """Copies share their tools, and a tool with `max_usage_count` counts its calls for life too."""
    if getattr(tool, "max_usage_count", None) and hasattr(tool, "current_usage_count"):
        tool.current_usage_count = as_first_seen(tool, lambda: tool.current_usage_count)


def _name(tool: Any) -> str:
    """The model knows "Place Order" as `place_order`."""
    spell = getattr(sys.modules.get("crewai.utilities.string_utils"), "sanitize_tool_name", str)
    return spell(tool.name)


def _inputs(turn: Any, names: list[str]) -> Any:
    if not isinstance(turn, str):
        return turn
    if len(names) > 1:
        raise UsageError(
            f"The crew has the placeholders {', '.join(names)}, and the input is one text. "
            f"Give a dict, as in input={dict.fromkeys(names, '...')}."
        )
    return dict.fromkeys(names, turn)


class _Conversation:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.history: list[Any] = []

    def take(self, turn: Any) -> Any:
        messages = [*self.history, *([user_message(turn)] if isinstance(turn, str) else turn)]
        result = self.agent.kickoff(messages if self.history else turn)
        self.history = [*messages, {"role": "assistant", "content": result.raw}]
        return result
