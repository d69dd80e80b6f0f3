"""What the tool runner, LangChain, pydantic-ai and the Agents SDK do by default, shown with no harness."""

import asyncio
import contextlib
import itertools

import agents

from tests.support import field_shop, framework_hardened
from tests.support import framework_agents as plain
from tests.support.servers import calls, model_server, says

SEARCH = ("search", {"query": "lamp"})


def ask(name, mended, script):
    """The answer. The mended agents are those of docs/hardening.md."""
    plain.RAN.clear()
    with model_server(script) as server:
        agent, _ = getattr(framework_hardened if mended else plain, name)(server.url)
        if mended:
            return asyncio.run(agent("Any lamps?"))
        if name == "langgraph":
            return agent.invoke({"messages": [("user", "Any lamps?")]})
        if name == "agents_sdk":
            return asyncio.run(agents.Runner.run(agent, "Any lamps?")).final_output
        return agent("Any lamps?") if name == "tool_runner" else asyncio.run(agent.run("Any lamps?"))


def never_stops(mended):
    """The tool runner: a model that asks for the same tool 150 times is obeyed 150 times."""
    count = itertools.count()
    ask("tool_runner", mended, lambda _: calls(SEARCH) if next(count) < 150 else says("Done."))
    return len(plain.RAN) == 150


def runs_a_cut_call(name, mended):
    with contextlib.suppress(RuntimeError):
        ask(name, mended, [calls(SEARCH, stop="max_tokens"), says("Done.")])
    return plain.RAN == ["search"]


def langchain_runs_a_cut_call(mended):
    """LangChain: a call is run although the reply was cut off inside it."""
    return runs_a_cut_call("langgraph", mended)


def pydantic_ai_runs_a_cut_call(mended):
    """pydantic-ai: a call is run although the reply was cut off inside it."""
    return runs_a_cut_call("pydantic_ai", mended)


def answers_with_nothing(mended):
    """The Agents SDK: an empty reply is the answer."""
    return ask("agents_sdk", mended, [says("")]) == ""


field_shop.show(never_stops, langchain_runs_a_cut_call, pydantic_ai_runs_a_cut_call, answers_with_nothing)
