"""An async agent under trio, whose own clock is the real one."""

import contextlib
import time

import pytest

import replay
from replay import faults
from tests.world.agents import ask_async, lookup, ran, use_tool_async

trio = pytest.importorskip("trio")


async def fetch(key):
    await trio.sleep(0.001)
    return lookup(key)


def record(path, agent):
    with replay.use(path, mode="record", tools=[fetch]):
        return trio.run(agent)


def replayed(path, agent, *planned):
    with replay.use(path, mode="replay", tools=[fetch], faults=planned):
        return trio.run(agent)


def test_parallel_tasks_replay(server, path):
    async def agent():
        async def one(key):
            answers[key] = await use_tool_async(server.url, key, fetch)

        answers = {}
        async with trio.open_nursery() as nursery:
            for key in "ab":
                nursery.start_soon(one, key)
        return answers

    recorded = record(path, agent)
    server.requests.clear()
    assert replayed(path, agent) == recorded == {"a": 'Found: "value of a"', "b": 'Found: "value of b"'}
    assert (sorted(ran), server.requests) == (["a", "b"], [])


def test_a_run_may_be_entered_in_a_task(server, path):
    async def agent(mode):
        async with replay.use(path, mode=mode):
            return await ask_async(server.url, "a")

    assert [trio.run(agent, mode) for mode in ("record", "replay")] == ["a", "a"]


def test_a_scenario_may_be_awaited_in_a_task(server, path):
    async def agent(key):
        return await use_tool_async(server.url, key, fetch)

    async def answer(mode):
        return (await scenario.run(mode=mode)).answer

    scenario = replay.Scenario(name="trio", agent=agent, input="a", tools=[fetch], cassette=path)
    assert [trio.run(answer, mode) for mode in ("record", "replay")] == ['Found: "value of a"'] * 2
    assert ran == ["a"]


def test_a_faults_wait_is_virtual_where_nothing_else_can_happen(path):
    async def agent():
        began = time.monotonic()
        with contextlib.suppress(TimeoutError):
            await fetch("a")
        return time.monotonic() - began

    record(path, agent)
    assert replayed(path, agent, faults.timeout("fetch")) == pytest.approx(30, abs=1)
    with pytest.raises(replay.LimitError, match="no deadline"):
        replayed(path, agent, faults.hang("fetch"))


@pytest.mark.parametrize("fault", [faults.hang("fetch"), faults.timeout("fetch")])
def test_the_agents_own_deadline_fires(path, fault):
    async def agent():
        with trio.move_on_after(deadlines_s.pop()):
            return await fetch("a")
        return "late"

    deadlines_s = [0.05, 60]
    assert (record(path, agent), replayed(path, agent, fault)) == ("value of a", "late")
