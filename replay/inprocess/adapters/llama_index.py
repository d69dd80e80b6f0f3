"""LlamaIndex's workflow agents, its teams of them, and their tools."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from replay.inprocess.adapters.adapter import (
    Adapter,
    Contexts,
    FrameworkTool,
    Output,
    TakeTurn,
    is_a,
    members,
)

_WORKFLOW = "llama_index.core.agent.workflow"
_TOOLS = "llama_index.core.tools"


class LlamaIndex(Adapter):
    contexts = Contexts(packages=("workflows", "llama_index"), classes=("Context",))
    tool_methods = ("call", "acall")

    def converse(self, agent: Any) -> TakeTurn | None:
        return _Conversation(agent).take if _members(agent) else None

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        if not (team := _members(agent)):
            return None
        handoff = [FrameworkTool("handoff", ())] if len(team) > 1 else []
        return [*(tool for member in team for tool in member.tools or ()), *handoff]

    def result_in(self, thing: Any) -> Any:
        if not is_a(thing, _WORKFLOW, "AgentOutput"):
            return None
        return Output(thing.structured_response or thing.response.content or "")

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if is_a(thing, f"{_TOOLS}.tool_spec.base", "BaseToolSpec"):
            return members(self, thing.to_tool_list())
        if not is_a(thing, f"{_TOOLS}.types", "BaseTool"):
            return None
        name = thing.metadata.get_name()
        if not is_a(thing, _TOOLS, "FunctionTool"):
            methods = (getattr(thing, method) for method in ("call", "acall") if hasattr(thing, method))
            return [FrameworkTool(name, tuple(methods) or (thing.__call__,))]
        if thing.real_fn.__module__.startswith("llama_index.tools.mcp"):
            return []
        # Where the user gave one kind of function, LlamaIndex has made the other of it.
        given = (body for body in (thing.fn, thing.async_fn) if body.__module__ != f"{_TOOLS}.function_tool")
        return [FrameworkTool(name, tuple(given))]


def _members(agent: Any) -> list[Any]:
    if is_a(agent, _WORKFLOW, "AgentWorkflow"):
        return list(agent.agents.values())
    return [agent] if is_a(agent, _WORKFLOW, "BaseWorkflowAgent") else []


class _Conversation:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.context: Any = None

    async def take(self, turn: Any) -> Any:
        self.context = self.context or sys.modules["llama_index.core.workflow"].Context(self.agent)
        # A context is serialised between runs, and drops a memory that can't be, with only a warning.
        memory = await self.context.store.get("memory", default=None)
        return await self.agent.run(user_msg=turn, ctx=self.context, memory=memory)
