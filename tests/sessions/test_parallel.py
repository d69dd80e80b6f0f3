"""`duplicate_call` and `slow`: the races of an agent that runs its tools at once."""

import asyncio
import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import anthropic
import httpx
import pytest

import replay
from replay import faults
from replay.fuzz import baseline, sites
from tests.sessions.desk import serving
from tests.support.servers import Response, Server, calls, says

PRICE = 4200


def converse(text, names, run_all):
    """`run_all` gives the results of a reply's calls."""
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in names]
    messages = [{"role": "user", "content": text}]
    with anthropic.Anthropic(http_client=anthropic.DefaultHttpxClient(verify=False)) as client:
        for _ in range(4):
            reply = client.messages.create(model="m", max_tokens=999, tools=tools, messages=messages)
            if not (uses := [block for block in reply.content if block.type == "tool_use"]):
                return reply.content[0].text
            results = [
                {"type": "tool_result", "tool_use_id": use.id, "content": json.dumps(result)}
                for use, result in zip(uses, run_all(uses), strict=True)
            ]
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": results},
            ]
    return "Sorry."


class Tasks:
    def __init__(self, paid, guarded):
        self.paid, self.guarded = paid, guarded

    async def refund(self, amount):
        async with self.lock:
            if sum(self.paid) + amount > PRICE:
                return {"error": "That is more than the order."}
            await asyncio.sleep(0.01)
            self.paid.append(amount)
            return {"refunded": amount}

    def run_all(self, uses):
        async def gathered():
            self.lock = asyncio.Lock() if self.guarded else contextlib.nullcontext()
            return await asyncio.gather(*(self.refund(**use.input) for use in uses))

        return asyncio.run(gathered())

    def run(self, text):
        return converse(text, ["refund"], self.run_all)


class Threads(Tasks):
    """Its check is outside the tool, and nothing waits between that and the write."""

    def refund(self, amount):
        self.paid.append(amount)
        return {"refunded": amount}

    def run_all(self, uses):
        def checked(use):
            with lock:
                fits = sum(self.paid) + use.input["amount"] <= PRICE
                return self.refund(**use.input) if fits else {"error": "That is more than the order."}

        lock = threading.Lock() if self.guarded else contextlib.nullcontext()
        with ThreadPoolExecutor() as pool:
            return list(pool.map(checked, uses))


def never_overpaid(paid):
    assert sum(paid) <= PRICE, f"paid {sum(paid)}"


def refunds(kind, guarded, path):
    return replay.Scenario(
        name="refund",
        cassette=path,
        input="Refund A-1.",
        setup=lambda: [],  # noqa: PIE807
        agent_factory=lambda paid: kind(paid, guarded),
        tools=[replay.tool(kind.refund, effect="write", run=True)],
        invariants=[never_overpaid],
    )


def record(scenario, monkeypatch, *uses):
    with serving(monkeypatch, lambda asked: says("Done.") if asked.turn else calls(*uses)):
        scenario.run_sync(mode="record")
    return scenario


@pytest.mark.parametrize("site", ["model#1", "refund"])
@pytest.mark.parametrize("kind", [Tasks, Threads])
def test_two_refunds_at_once_overpay_unless_they_take_a_lock(kind, site, tmp_path, monkeypatch):
    path, twice = tmp_path / "a.cassette", [faults.duplicate_call(site)]
    result = record(refunds(kind, False, path), monkeypatch, ("refund", {"amount": 4150})).run_sync(
        faults=twice
    )
    assert [call.site for call in result.trace.get_all_tool_calls()].count("refund#2") == 1
    assert result.verdicts["never_overpaid"] == "fail"
    assert refunds(kind, True, path).run_sync(faults=twice).success


def price(sku):
    time.sleep({"A": 0.01, "B": 0.3}[sku])
    return sku


def takes_the_first_to_end_for_the_first(text):
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(price, sku) for sku in "AB"]
        return " ".join(str(job.exception() or job.result()) for job in as_completed(jobs))


def in_order(trace):
    assert trace.answer != "B A"


def test_the_sweep_slows_an_overlapping_call_just_enough(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tools = [replay.tool(price, effect="read", max_chars=99)]
    prices = replay.Scenario(
        name="prices", agent=takes_the_first_to_end_for_the_first, input="?", tools=tools, checks=[in_order]
    )
    prices.run_sync(mode="record")
    (found,) = [each for each in prices.fuzz(examples=0).findings if each.check == "in_order"]
    assert list(found.faults) == [faults.slow("price#1", 0.5)]


def test_the_sweep_doubles_a_write_and_slows_no_call_that_is_alone(tmp_path, monkeypatch):
    refund = record(refunds(Tasks, True, tmp_path / "a.cassette"), monkeypatch, ("refund", {"amount": 4150}))
    reached = sites.in_order(baseline.first_run(baseline.runner_for(refund)).run, refund)
    swept = [str(fault) for call in reached.values() for fault in call.faults()]
    assert [text for text in swept if text.startswith(("slow", "duplicate"))] == ["duplicate_call:model#1"]


def test_a_slow_request_is_answered_late_or_times_out(tmp_path):
    def agent():
        began = time.monotonic()
        with httpx.Client(timeout=20, verify=False) as client:
            return client.get(server.url).text, round(time.monotonic() - began, -1)

    path = tmp_path / "a.cassette"
    with Server(lambda request: Response("4 left")) as server, replay.use(path, mode="record"):
        agent()
    with replay.use(path, mode="replay", faults=[faults.slow("http#1", 10)]):
        assert agent() == ("4 left", 10)
    with (
        replay.use(path, mode="replay", faults=[faults.slow("http#1", 30)]),
        pytest.raises(httpx.ReadTimeout),
    ):
        agent()


@pytest.mark.parametrize("seconds", [0, -1, None, "2", float("inf")])
def test_slow_needs_a_time(seconds):
    with pytest.raises(replay.UsageError, match="give seconds, above 0"):
        faults.slow("price", seconds)
