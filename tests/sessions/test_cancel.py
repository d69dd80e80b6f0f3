"""The caller gives up, at every site, on every manner of agent."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

import replay
from replay import faults
from tests.sessions import desk
from tests.sessions.desk import REQUEST, AsyncDesk, Desk


class Yields(Desk):
    def run(self, message):
        self.save("user", message["text"])
        with self.client() as client:
            while uses := self.said(reply := client.messages.create(messages=self.history(), **REQUEST)):
                yield "One moment. "
                self.answer(uses[0], self.refund(**uses[0].input))
        yield reply.content[0].text


class Streams(AsyncDesk):
    async def run(self, message):
        self.save("user", message["text"])
        async with anthropic.AsyncAnthropic() as client:
            while True:
                async with client.messages.stream(messages=self.history(), **REQUEST) as stream:
                    async for text in stream.text_stream:
                        yield text
                    uses = self.said(await stream.get_final_message())
                if not uses:
                    return
                self.answer(uses[0], await self.refund(**uses[0].input))


class OwnLoop(AsyncDesk):
    def run(self, message):
        return asyncio.run(super().run(message))


class InAThread(Desk):
    def use(self, **arguments):
        with ThreadPoolExecutor() as pool:
            return pool.submit(self.refund, **arguments).result()


class Shielded(AsyncDesk):
    async def run(self, message):
        return await asyncio.shield(super().run(message))


def roles(history):
    return "".join(message["role"][0] for message in history)


@pytest.mark.parametrize("agent", [Desk, AsyncDesk, Yields, Streams, OwnLoop, InAThread])
def test_the_turn_ends_at_the_call_and_the_conversation_goes_on(recorded, agent):
    scenario, seen = recorded(agent), {}
    for site in ("model#1", "refund#1", "model#2", "model#3"):
        result = scenario.run_sync(faults=[faults.cancel(site)])
        failed = [name for name, verdict in result.verdicts.items() if verdict == "fail"]
        turns = [(turn.input["id"], turn.interrupted) for turn in result.trace.turns]
        seen[site] = roles(desk.left[-1]["history"]), desk.left[-1]["refunds"], failed, turns
    first, last = [("m1", "cancel"), ("m2", None)], [("m1", None), ("m2", "cancel"), ("m2", None)]
    assert seen == {
        "model#1": ("uua", [], [], first),
        "refund#1": ("uau", ["A-1"], ["valid_requests"], first),
        "model#2": ("uauua", ["A-1"], [], first),
        "model#3": ("uauauua", ["A-1"], [], last),
    }


def test_a_shielded_turn_finishes_before_the_next_message(recorded):
    assert recorded(Shielded).run_sync(faults=[faults.cancel("refund")]).success
    assert roles(desk.left[0]["history"]) == "uauaua"


def test_a_generator_can_be_closed_at_its_next_item(recorded):
    result = recorded(Yields).run_sync(faults=[faults.cancel("model#1", at_next_item=True)])
    assert (result.verdicts["valid_requests"], desk.left[0]["refunds"]) == ("fail", [])


def test_the_callers_own_task_is_left_as_it_was(recorded):
    scenario = recorded(AsyncDesk)

    async def main():
        result = await scenario.run(faults=[faults.cancel("model#2")])
        await asyncio.sleep(0)
        return result.success, asyncio.current_task().cancelling()

    assert asyncio.run(main()) == (True, 0)


class Forgetful(Desk):
    def run(self, message):
        self.store.run("delete from history")
        return super().run(message)


@pytest.mark.parametrize(("has_setup", "verdict"), [(True, "fail"), (False, "pass")])
def test_a_write_for_a_message_sent_again_counts_only_with_a_setup(recorded, tmp_path, has_setup, verdict):
    def build():
        (tmp_path / "own.db").unlink(missing_ok=True)
        return Forgetful(desk.Store(tmp_path / "own.db"))

    fields = {} if has_setup else {"setup": None, "invariants": [], "agent_factory": build}
    result = recorded(Forgetful, turns=desk.TURNS[:1], **fields).run_sync(faults=[faults.cancel("model#2")])
    assert len(result.trace.get_all_tool_calls()) == 2
    assert result.verdicts["no_repeated_effect"] == verdict


class OneAtATime(Desk):
    busy = False

    def run(self, message):
        if self.busy:
            return "Still working on your last message."
        self.busy = True
        answer = super().run(message)
        self.busy = False
        return answer


@pytest.mark.parametrize("fault", ["cancel:model#1", "unauthorized:model#1"])
def test_an_agent_that_stays_busy_after_a_fault_does_not_recover(recorded, fault):
    assert recorded(OneAtATime).run_sync(faults=[fault]).reasons["recovers"] == (
        f"After {fault}, message 2 never reached the model: the agent answered "
        "'Still working on your last message.'"
    )


def test_outside_a_scenario_there_is_no_caller_to_give_up(recorded, tmp_path):
    scenario = recorded()
    options = {"tools": scenario.tools, "faults": [faults.cancel("model#1")]}
    with (
        pytest.raises(replay.UsageError, match="no scenario is waiting"),
        replay.use("cassettes/refund.cassette", **options),
    ):
        Desk(desk.Store(tmp_path / "own.db")).run(desk.TURNS[0])
