"""The Anthropic SDK's tool runner, and its tools."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from replay.inprocess.adapters.adapter import (
    Adapter,
    FrameworkTool,
    TakeTurn,
    field_of,
    is_a,
    user_message,
)

_TOOLS = "anthropic.lib.tools._beta_functions"


class ToolRunner(Adapter):
    tool_methods = ("call",)

    def converse(self, agent: Any) -> TakeTurn | None:
        return _Conversation(agent).take if _is_runner(agent) else None

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        return list(agent._runnable_tools().values()) if _is_runner(agent) else None

    def result_in(self, thing: Any) -> Any:
        # A streaming runner yields one stream for each reply.
        is_stream = str(type(thing).__module__).startswith("anthropic.lib.streaming")
        return field_of(thing, "current_message_snapshot") if is_stream else None

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if is_a(thing, _TOOLS, "BaseFunctionTool"):
            from_mcp = getattr(thing.func, "__module__", "") == "anthropic.lib.tools.mcp"
            return [] if from_mcp else [FrameworkTool(thing.name, (thing.func,))]
        if is_a(thing, _TOOLS, "BetaBuiltinFunctionTool", "BetaAsyncBuiltinFunctionTool"):
            return [FrameworkTool(thing.name, (thing.call,), packed=True)]
        return None


def _is_runner(agent: object) -> bool:
    return is_a(agent, "anthropic.lib.tools._beta_runner", "BaseToolRunner")


class _Conversation:
    """A tool runner runs only once, so it serves as the pattern of a new one for each turn."""

    def __init__(self, pattern: Any) -> None:
        self.pattern = self.last = pattern

    def take(self, turn: Any = None) -> Any:
        pattern, params = self.pattern, self.pattern._params
        messages = list(self.last._params["messages"])
        message = user_message(turn) if isinstance(turn, str) else turn
        if message is not None and (self.last is not pattern or messages[-1:] != [message]):
            messages += message if isinstance(message, list) else [message]
        self.last = type(pattern)(
            params={**params, "messages": messages},
            options={key: value for key, value in pattern._options.items() if not key.startswith("_")},
            tools=[*pattern._runnable_tools().values(), *pattern._toolsets_by_family.values()],
            client=pattern._client,
            max_iterations=pattern._max_iterations,
        )
        return self.last.until_done()
