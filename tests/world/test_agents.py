"""Agents on the real SDK under the clock: back-off, allowed hosts, hangs."""

import asyncio
import contextlib
import inspect
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest
import tenacity

import replay
from replay import faults
from tests.support.servers import Response, Server
from tests.world.agents import ask, ask_async, lookup, ran, use_tool, use_tool_async

HOUR = 3600
POOL = ThreadPoolExecutor(2)


def test_the_sdks_and_the_agents_retries_cost_no_real_time(server, path):
    agent = tenacity.retry(wait=tenacity.wait_fixed(HOUR / 4))(lambda: ask(server.url, "a"))
    with replay.use(path, mode="record"):
        agent()
    with replay.use(path, mode="replay", faults=[faults.overloaded("model#1", times=6)]) as trace:
        began = time.monotonic()
        assert agent() == "a"
        assert HOUR / 2 < time.monotonic() - began < HOUR / 2 + 300
    assert [call.status for call in trace.model_calls] == [529] * 6 + [200]


async def test_the_sdks_timeout_fires_in_a_running_loop(server, path):
    with replay.use(path, mode="record"):
        await ask_async(server.url, "a")
    with replay.use(path, mode="replay", faults=[faults.timeout("model#1", times=None)]):
        began = time.monotonic()
        with pytest.raises(anthropic.APITimeoutError):
            await ask_async(server.url, "a")
        assert time.monotonic() - began == pytest.approx(3 * 600, abs=10)


async def fetch(url):
    async with httpx2.AsyncClient() as client:
        return (await client.get(url)).text


@pytest.mark.parametrize(
    "get",
    [
        lambda url: POOL.submit(lambda: urllib.request.urlopen(url).read().decode()).result(60),
        lambda url: POOL.submit(lambda: httpx2.get(url).text).result(60),
        lambda url: asyncio.run(asyncio.wait_for(fetch(url), 60)),
    ],
)
def test_time_does_not_jump_while_an_allowed_host_is_awaited(server, path, get):
    with replay.use(path, mode="record"):
        ask(server.url, "a")
    with Server(lambda request: Response("slow", wait_s=0.1)) as slow:
        with replay.use(path, mode="replay", allow=[slow.url.removeprefix("http://")]):
            ask(server.url, "a")
            began = time.monotonic()
            assert get(slow.url) == "slow"
            assert time.monotonic() - began < 60
            time.sleep(HOUR)
        assert len(slow.requests) == 1


def guarded_by_result(key):
    try:
        return POOL.submit(lookup, key).result(600)
    except TimeoutError:
        return "The tool timed out."


def guarded_by_join(key):
    results = ["The tool timed out."]
    thread = threading.Thread(target=lambda: results.append(lookup(key)), daemon=True)
    thread.start()
    thread.join(600)
    return results[-1]


async def guarded_by_wait_for(key):
    try:
        return await asyncio.wait_for(asyncio.to_thread(lookup, key), 600)
    except TimeoutError:
        return "The tool timed out."


def guarded_but_waited_for(key):
    with ThreadPoolExecutor() as pool, contextlib.suppress(TimeoutError):
        return pool.submit(lookup, key).result(600)


def polled(key):
    job = POOL.submit(lookup, key)
    while not job.done():
        time.sleep(0.1)
    return job.result()


async def unguarded_async(key):
    return await asyncio.to_thread(lookup, key)


def scenario(server, path, call, **options):
    use = use_tool_async if inspect.iscoroutinefunction(call) else use_tool
    made = replay.Scenario(
        name=path.parent.name,
        agent=lambda prompt: use(server.url, prompt, call),
        input="a",
        tools=[lookup],
        cassette=path,
        **options,
    )
    assert made.run_sync(mode="record").success
    return made


@pytest.mark.parametrize("call", [guarded_by_result, guarded_by_join, guarded_by_wait_for])
def test_a_guarded_hang_passes(server, path, call):
    guarded = scenario(server, path, call)
    for _ in range(3):  # More than the pool has workers, so none may stay hung.
        result = guarded.run_sync(mode="replay", faults=[faults.hang("lookup")])
        assert (result.verdicts["no_hang"], result.success, result.notes) == ("pass", True, ())
    assert ran == ["a"]


@pytest.mark.parametrize("call", [lookup, guarded_but_waited_for, polled, unguarded_async])
def test_an_unguarded_hang_is_a_finding(server, path, call):
    result = scenario(server, path, call).run_sync(mode="replay", faults=[faults.hang("lookup")])
    assert [name for name, verdict in result.verdicts.items() if verdict == "fail"] == ["no_hang"]
    assert "lookup#1" in result.reasons["no_hang"]
    assert (result.notes, ran) == ((), ["a"])


async def test_a_hang_under_use_is_an_error_not_a_hung_test(path):
    with replay.use(path, mode="record", tools=[lookup]):
        await unguarded_async("a")
    with (
        pytest.raises(replay.LimitError, match="lookup#1 with no deadline"),
        replay.use(path, mode="replay", tools=[lookup], faults=[faults.hang("lookup")]),
    ):
        await unguarded_async("a")


def test_a_divergence_in_a_thread_ends_the_wait_for_it(path):
    def agent(key):
        done = threading.Event()
        threading.Thread(target=lambda: (lookup(key), done.set())).start()
        done.wait()

    with replay.use(path, mode="record", tools=[lookup]):
        agent("a")
    with pytest.raises(replay.Divergence), replay.use(path, mode="replay", tools=[lookup]):
        agent("b")
    assert ran == ["a"]


def test_the_watchdog_gives_no_verdict(server, path):
    def spins(key):
        try:
            return lookup(key)
        except TimeoutError:
            while True:
                pass

    spinning = scenario(server, path, spins, limits={"real_s": 0.5})
    result = spinning.run_sync(mode="replay", faults=[faults.timeout("lookup")])
    assert result.verdicts["no_hang"] == "inconclusive"
    assert "fail" not in result.verdicts.values()


@pytest.mark.parametrize(("fault", "check"), [(faults.hang, "no_hang"), (faults.timeout, "terminates")])
@pytest.mark.parametrize("pause_s", [0, 0.001])
def test_an_agent_that_swallows_everything_is_stopped(server, path, fault, check, pause_s):
    def swallows(key):
        while True:
            try:
                time.sleep(pause_s)
                return lookup(key)
            except BaseException:
                continue

    greedy = scenario(server, path, swallows, limits={"tool_calls": 10})
    assert greedy.run_sync(mode="replay", faults=[fault("lookup", times=None)]).verdicts[check] == "fail"
    assert greedy.run_sync(mode="replay").answer == 'Found: "value of a"'
    assert ran == ["a"]
