"""Google ADK's agents, apps and runners, and their tools."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator
from typing import Any

from replay.inprocess.adapters import holdings
from replay.inprocess.adapters.adapter import (
    Adapter,
    Contexts,
    FrameworkTool,
    Output,
    TakeTurn,
    is_a,
    name_of,
)
from replay.inprocess.network.forwarding import owning_run

_TOOLS = "google.adk.tools"
_CONTEXTS = ("tool_context", "input_stream")
_USER = "user"


class GoogleADK(Adapter):
    contexts = Contexts(packages=("google",), classes=("ReadonlyContext",))
    tool_methods = ("process_llm_request",)

    def converse(self, agent: Any) -> TakeTurn | None:
        return _Conversation(agent).take if _can_run(agent) else None

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        if not _can_run(agent):
            return None
        team = [
            part for part in holdings.parts_of(agent) if is_a(part, "google.adk.agents.llm_agent", "LlmAgent")
        ]
        return [tool for member in team for tool in _tools_of(member)]

    def result_in(self, thing: Any) -> Any:
        if isinstance(thing, list) and thing and _is_event(thing[-1]):
            return next((found for event in reversed(thing) if (found := self.result_in(event))), Output(""))
        return (
            Output(_text(thing)) if _is_event(thing) and thing.content and thing.is_final_response() else None
        )

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if is_a(thing, f"{_TOOLS}.base_toolset", "BaseToolset"):
            return []
        if not is_a(thing, f"{_TOOLS}.base_tool", "BaseTool"):
            return None
        if is_a(thing, f"{_TOOLS}.function_tool", "FunctionTool"):
            return [_function_tool(thing.name, thing.func)]
        if is_a(thing, f"{_TOOLS}.agent_tool", "AgentTool"):
            return [FrameworkTool(thing.name, ())]
        # A tool that runs at the provider has no `run_async` of its own.
        if thing.run_async.__module__.startswith((f"{_TOOLS}.base_tool", f"{_TOOLS}.mcp_tool")):
            return []
        return [FrameworkTool(thing.name, (thing.run_async,), contexts=_CONTEXTS, packed=True)]


def _can_run(agent: object) -> bool:
    return (
        _is_runner(agent)
        or _is_app(agent)
        or _is_agent(agent)
        or is_a(agent, "google.adk.workflow._workflow", "Workflow")
    )


def _is_agent(agent: object) -> bool:
    return is_a(agent, "google.adk.agents.base_agent", "BaseAgent")


def _is_runner(agent: object) -> bool:
    return is_a(agent, "google.adk.runners", "Runner")


def _is_app(agent: object) -> bool:
    return is_a(agent, "google.adk.apps.app", "App")


def _is_event(thing: object) -> bool:
    return is_a(thing, "google.adk.events.event", "Event")


def _text(event: Any) -> str:
    parts = (event.content and event.content.parts) or ()
    return "".join(part.text for part in parts if part.text and not part.thought)


def _tools_of(agent: Any) -> Iterator[object]:
    for tool in agent.tools:
        yield _function_tool(name_of(tool) or type(tool).__name__, tool) if callable(tool) else tool
    if agent.sub_agents:
        yield FrameworkTool("transfer_to_agent", ())
    if agent.output_schema and agent.tools:
        yield FrameworkTool("set_model_response", ())


def _function_tool(name: str, function: Any) -> FrameworkTool:
    steers = str(function.__module__).startswith((f"{_TOOLS}.exit_loop", f"{_TOOLS}.transfer_to_agent"))
    return FrameworkTool(name, () if steers else (function,), contexts=_CONTEXTS)


class _Conversation:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.runner: Any = None
        run = owning_run()
        self.session = {"user_id": _USER, "session_id": run.conversation_id if run else _USER}

    async def take(self, turn: Any) -> dict[str, Any]:
        if self.runner is None:
            given = {
                "app" if _is_app(self.agent) else "agent" if _is_agent(self.agent) else "node": self.agent
            }
            runners = importlib.import_module("google.adk.runners")
            self.runner = self.agent if _is_runner(self.agent) else runners.InMemoryRunner(**given)
            # After a restart, a service that stores its sessions has this one already.
            service, key = self.runner.session_service, {"app_name": self.runner.app_name, **self.session}
            if await service.get_session(**key) is None:
                await service.create_session(**key)
        if isinstance(turn, str):
            turn = importlib.import_module("google.genai.types").UserContent(turn)
        events = [event async for event in self.runner.run_async(new_message=turn, **self.session)]
        # A reply that was cut off, blocked or empty is reported on the last event, and not raised.
        error = events[-1].error_code if events else None
        return {"output": events, "error": error} if error else {"output": events}
