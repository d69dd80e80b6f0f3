"""A graph with a SQLite checkpointer and an interrupt for approval, killed and resumed at every site."""

import sqlite3
from contextlib import closing, contextmanager

import pytest

pytest.importorskip("langchain_anthropic")
pytest.importorskip("langgraph.checkpoint.sqlite")

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import replay
from replay import faults
from tests.sessions import desk

THREAD = {"configurable": {"thread_id": "customer-1"}}


def confirm(question):
    return True


def refund(store, order, key):
    if key is None or key not in store.read("notes"):
        with closing(store.connect()) as db, db:
            db.execute("insert into refunds values (json_quote(?))", [order])
            db.execute("insert into notes values (json_quote(?))", [key])
    return "Refunded."


@contextmanager
def graph_over(store, *, keyed=True, asks=True):
    model = ChatAnthropic(model="m", max_tokens=99).bind_tools(desk.REQUEST["tools"])

    def think(state):
        return {"messages": [model.invoke(state["messages"])]}

    def approve(state):
        return {"approved": interrupt(state["messages"][-1].tool_calls[0]["args"]) if asks else True}

    def act(state):
        [call] = state["messages"][-1].tool_calls
        # The call's id is in the checkpoint, so it is the same when the node runs again.
        key = call["id"] if keyed else None
        result = refund(store, **call["args"], key=key) if state["approved"] else "Declined."
        return {"messages": [ToolMessage(result, tool_call_id=call["id"])]}

    class State(MessagesState):
        approved: bool

    graph = StateGraph(State).add_node(think).add_node(approve).add_node(act)
    graph.add_edge(START, "think").add_edge("approve", "act").add_edge("act", "think")
    graph.add_conditional_edges("think", lambda state: "approve" if state["messages"][-1].tool_calls else END)
    with closing(sqlite3.connect(store.path.with_name("graph.db"), check_same_thread=False)) as db:
        db.execute("pragma synchronous = off")
        yield graph.compile(SqliteSaver(db))


def service(**options):
    @contextmanager
    def build(store):
        def handle(message):
            if not graph.get_state(THREAD).next:
                graph.invoke({"messages": [HumanMessage(message["text"], id=message["id"])]}, THREAD)
            while (state := graph.get_state(THREAD)).next:
                asked = [each.value for each in state.interrupts]
                graph.invoke(Command(resume=confirm(asked[0])) if asked else None, THREAD)
            return state.values["messages"][-1].text

        with graph_over(store, **options) as graph:
            yield handle

    return build


def tools(effect="dangerous"):
    listed = replay.tool(refund, effect=effect, run=True, idempotent="key", ignore_args=["store"])
    return [listed, replay.approval(confirm)]


def test_it_is_killed_and_resumed_at_every_site(recorded):
    scenario = recorded(service(), tools=tools())
    sites = [event.site for event in scenario.run_sync().trace.events if hasattr(event, "site")]
    assert sites == ["model#1", "confirm#1", "refund#1", "model#2", "model#3"]
    for site in sites:
        for after in (True, False):
            result = scenario.run_sync(faults=[faults.restart(site, after=after)])
            assert result.success and not result.notes, result
            assert [turn.answer for turn in result.trace.turns if turn.finished] == [
                "It is refunded.",
                "You are welcome.",
            ]
            assert desk.left[-1]["refunds"] == ["A-1"]
            # It went on from its checkpoint: only the call at which it died was made again.
            assert len(result.trace.events) - len(result.trace.turns) == len(sites) + 1


def test_a_node_that_runs_again_with_no_key_refunds_twice(recorded):
    result = recorded(service(keyed=False), tools=tools()).run_sync(faults=[faults.restart("refund")])
    assert [name for name, verdict in result.verdicts.items() if verdict == "fail"] == [
        "no_repeated_effect",
        "refunded_once",
    ]


def test_a_bare_graph_is_given_the_same_thread_after_a_restart(recorded):
    turns = [turn["text"] for turn in desk.TURNS]
    scenario = recorded(lambda store: graph_over(store, asks=False), turns=turns, tools=tools("write"))
    result = scenario.run_sync(faults=[faults.restart("model#3")])
    assert result.trace.model_calls[-1].request.messages[0].text == "Refund A-1."
