"""Inputs behind faults that users of other recorders have met, through the real SDK.

The rest of their kind are in tests/intercept (streams, clients, sockets) and tests/cassette (files, secrets).
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

import replay
from replay.cassette import store
from replay.cassette.requests import body_of
from tests.support.projects import project
from tests.support.servers import calls, model_server, says

__all__ = ["project"]

SYSTEM = "You work in a lamp shop. " * 200 + "Answer politely. " + "Quote prices in won. " * 200


@pytest.fixture
def path(tmp_path):
    return tmp_path / "case.cassette"


def ask(url, prompt="Hello", system=SYSTEM):
    with anthropic.Anthropic(base_url=url, api_key="test") as client:
        messages = [{"role": "user", "content": prompt}]
        return (
            client.messages.create(model="m", max_tokens=9, system=system, messages=messages).content[0].text
        )


@pytest.fixture
def server(path):
    """It has been recorded answering one call, and still listens, so that a leak would reach it."""
    with model_server([says("Hi.")]) as server:
        with replay.use(path, mode="record"):
            ask(server.url)
        yield server
    assert len(server.requests) == 1


def test_one_changed_word_of_the_system_prompt_is_shown_in_a_few_lines(path, server):
    with pytest.raises(replay.Divergence) as raised, replay.use(path, mode="replay"):
        ask(server.url, system=SYSTEM.replace("politely", "rudely"))
    message = str(raised.value)
    assert all(word in message for word in ("system", "politely", "rudely", "record"))
    assert len(message.splitlines()) <= 10
    assert len(message) < 1000


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_divergence_fails_the_run_of_an_agent_that_catches_everything(path, server, caught):
    def agent(prompt):
        with contextlib.suppress(caught):
            return ask(server.url, prompt, SYSTEM.replace("politely", "rudely"))
        return "All is well."

    with pytest.raises(replay.Divergence, match="rudely"), replay.use(path, mode="replay"):
        agent("Hello")
    with pytest.raises(replay.Divergence, match="rudely"):
        replay.Scenario(name="case", agent=agent, input="Hello", cassette=path).run_sync(mode="replay")


def test_a_model_call_that_was_recorded_once_is_used_up(path, server):
    with pytest.raises(replay.Divergence, match=r"recorded once.*used up"), replay.use(path, mode="replay"):
        assert ask(server.url) == "Hi."
        ask(server.url)


def test_a_tool_call_that_was_recorded_once_is_used_up(path):
    ran = []

    def ring(bell):
        ran.append(bell)

    with replay.use(path, mode="record", tools=[ring]):
        ring("front")
    with (
        pytest.raises(replay.Divergence, match=r"recorded once.*used up"),
        replay.use(path, mode="replay", tools=[ring]),
    ):
        ring("front")
        ring("front")
    assert ran == ["front"]


@pytest.mark.parametrize("also_starts_first", [False, True])
def test_concurrent_prompts_are_stored_in_one_order_whichever_ends_first(tmp_path, also_starts_first):
    def record(first, last):
        arrived, finished = {name: threading.Event() for name in "AB"}, threading.Event()

        def script(asked):
            arrived[asked.prompt].set()
            assert (arrived[last] if asked.prompt == first else finished).wait(30)
            return says(asked.prompt)

        def job(prompt):
            if prompt == (last if also_starts_first else "B"):
                assert arrived["A" if prompt == "B" else "B"].wait(30)
            ask(server.url, prompt)
            finished.set()

        path = tmp_path / f"{first}.cassette"
        with model_server(script) as server, replay.use(path, mode="record"), ThreadPoolExecutor(2) as pool:
            list(pool.map(job, "AB"))
        return [(str(entry.site), body_of(entry.request)) for entry in store.load(path).entries]

    assert record("A", "B") == record("B", "A")


def test_pruning_a_branch_redacts_what_the_cassette_held(project):
    project.edit("scenarios/shop.py", "tools=TOOLS)", 'tools=TOOLS, cassette="stock.jsonl")')
    project.record("--branches", "--max-calls=3", "scenarios")
    before = project.read("stock.jsonl")

    # The agent now tells the model something else of an empty result, so the branch is stale.
    project.edit("agent.py", "output[:500]", 'output[:500] if "4" in output else "Nothing."')
    project.edit("scenarios/shop.py", "tools=TOOLS,", 'tools=TOOLS, redact=["4 left"],')
    assert "4 left" in before
    assert "Dropped branch" in project.replay("prune", "--delete", "--scenario=stock", "scenarios")
    assert "4 left" not in project.read("stock.jsonl")


def test_equal_calls_in_one_reply_each_get_the_result_with_their_own_id(path):
    def run_tool(use):
        return {"type": "tool_result", "tool_use_id": use.id, "content": "4"}

    tools = [replay.tool(run_tool, name=lambda use: use.name)]
    with model_server([calls(("roll", {}), ("roll", {}))]) as server:
        client = anthropic.Anthropic(base_url=server.url, api_key="test")
        for mode, order in (("record", 1), ("replay", -1)):
            with replay.use(path, mode=mode, tools=tools):
                messages = [{"role": "user", "content": "Roll two dice."}]
                uses = client.messages.create(model="m", max_tokens=9, messages=messages).content[::order]
                assert [run_tool(use)["tool_use_id"] for use in uses] == [use.id for use in uses]
