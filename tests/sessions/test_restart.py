"""The process dies. What is left is what a real `kill -9` leaves."""

import asyncio
import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

import replay
from replay import faults
from tests.sessions import desk, mortals

AGENTS = (mortals.Plain, mortals.Threaded, mortals.Tasks)
DEATHS = [("model#1", True), ("refund#1", False), ("refund#1", True), ("model#2", True), ("model#3", True)]


@pytest.fixture(autouse=True)
def _close_what_the_desks_keep():
    yield
    while mortals.descriptors:
        os.close(mortals.descriptors.pop())
    while mortals.connections:
        mortals.connections.pop()


@pytest.fixture(scope="module")
def really_killed(tmp_path_factory):
    folders = {
        (agent.__name__, *death): tmp_path_factory.mktemp("killed") for agent in AGENTS for death in DEATHS
    }
    cases = [",".join(map(str, (*case, folder))) for case, folder in folders.items()]
    with pytest.MonkeyPatch.context() as patch, desk.serving(patch):
        command = [sys.executable, "-m", mortals.__name__, *cases]
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    return {case: mortals.state_of(desk.Store(folder / "desk.db")) for case, folder in folders.items()}


@pytest.mark.parametrize("agent", AGENTS)
def test_a_restart_leaves_what_a_real_kill_leaves(recorded, really_killed, agent):
    built = []

    def build(store):
        if built:
            gc.collect(1)
            built.append(mortals.state_of(store))
        else:
            built.append(None)
        return agent(store)

    tools = [replay.tool(agent.refund, effect="write", run=True)]
    scenario = recorded(build, tools=tools)
    for site, after in DEATHS:
        built.clear()
        result = scenario.run_sync(faults=[faults.restart(site, after=after)])
        assert built[1:] == [really_killed[agent.__name__, site, after]], (site, after)
        assert (result.verdicts["no_crash"], result.verdicts["no_hang"]) == ("pass", "pass"), result
        assert "timer" not in desk.left[-1]["notes"]
        assert not result.notes


class SavesAtTheEnd(desk.Desk):
    def run(self, message):
        self.unsaved = []
        answer = super().run(message)
        for item in self.unsaved:
            self.store.add("history", item)
        return answer

    def history(self):
        return super().history() + self.unsaved

    def save(self, role, content):
        self.unsaved.append({"role": role, "content": content})


@pytest.mark.parametrize(("after", "refunds", "verdict"), [(True, 2, "fail"), (False, 1, "pass")])
def test_the_new_agent_gets_the_unanswered_message(recorded, after, refunds, verdict):
    result = recorded(SavesAtTheEnd).run_sync(faults=[faults.restart("refund", after=after)])
    turns = [(turn.input["id"], turn.interrupted, turn.again) for turn in result.trace.turns]
    assert turns == [("m1", "restart", False), ("m1", None, True), ("m2", None, False)]
    assert len(desk.left[0]["refunds"]) == refunds
    assert result.verdicts["refunded_once"] == result.verdicts["no_repeated_effect"] == verdict


def test_an_agent_may_die_again_and_again(recorded):
    result = recorded(SavesAtTheEnd).run_sync(faults=[faults.restart("refund", times=None)])
    assert [turn.interrupted for turn in result.trace.turns] == [*["restart"] * 3, None, None]


def test_a_death_on_the_callers_loop_spares_the_callers_tasks(recorded):
    scenario, tracing = recorded(mortals.Tasks), sys.gettrace()

    async def main():
        ticks = []

        async def tick():
            while True:
                ticks.append(await asyncio.sleep(0))

        ticker = asyncio.create_task(tick())
        result = await scenario.run(faults=[faults.restart("model#2")])
        return result.success, ticker.cancel(), asyncio.current_task().cancelling()

    assert asyncio.run(main()) == (True, True, 0)
    assert (sys.gettrace(), gc.isenabled()) == (tracing, True)


def test_an_agent_that_cannot_be_built_again_has_crashed(recorded):
    def build(store):
        assert not store.read("history"), "It was not shut down in good order."
        return desk.Desk(store)

    assert "good order" in recorded(build).run_sync(faults=[faults.restart("refund")]).reasons["no_crash"]
