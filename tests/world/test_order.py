"""Parallel work ends in a replay as it did in the recording, although computing takes no virtual time."""

import asyncio
import operator
import os
import queue
import threading
import time
import urllib.request
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

import aiohttp
import httpx
import pytest

import replay
from replay import faults
from replay.cassette import store
from replay.inprocess.world import real, steps
from tests.support.servers_loopback import Pause, Response, Server
from tests.world.agents import ask

REPLAYS = int(os.environ.get("REPLAY_TEST_REPLAYS", "3"))
recording = threading.Event()
b_ended = []


def compute():
    """Takes time that the virtual clock doesn't see: in the recording, until well after "b" has ended."""
    while recording.is_set() and not b_ended:
        real.sleep(0.005)
    real.sleep(0.15 if recording.is_set() else 0.001)


def ended(key):
    if key in ("b", b"<b"):
        b_ended.append(key)
    return key


def fetch(key, seconds=0.0):
    if seconds:
        time.sleep(seconds)
    return ended(key)


async def fetch_async(key, seconds):
    await asyncio.sleep(seconds)
    return ended(key)


TOOLS = [fetch, fetch_async]


def record(path, agent):
    b_ended.clear()
    recording.set()
    try:
        with replay.use(path, mode="record", tools=TOOLS):
            return agent()
    finally:
        recording.clear()


def again(path, agent, **options):
    with replay.use(path, mode="replay", tools=TOOLS, **options):
        return agent()


def always(path, agent):
    recorded = record(path, agent)
    assert [again(path, agent) for _ in range(REPLAYS)] == [recorded] * REPLAYS
    return recorded


def completed(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in as_completed([pool.submit(job) for job in jobs])]


async def completed_async(*jobs):
    return [await job for job in asyncio.as_completed([asyncio.ensure_future(job) for job in jobs])]


def computes_first():
    return completed(lambda: compute() or fetch("a"), lambda: fetch("b", 0.05))


@pytest.fixture(scope="module")
def web():
    def answer(request):
        return Response([b"<", Pause(0.05 * request.path.endswith("b")), request.path[-1].encode()])

    with Server(answer) as server:
        yield server.url


@pytest.mark.parametrize(
    "agent",
    [
        computes_first,
        lambda: completed(lambda: (fetch("a"), compute())[0], lambda: fetch("b", 0.05)),
        lambda: completed(lambda: compute() or "a", lambda: fetch("b", 0.05)),
        lambda: completed(lambda: compute() or fetch("a"), lambda: time.sleep(0.05) or fetch("b")),
    ],
)
def test_jobs_complete_in_their_recorded_order(path, agent):
    assert always(path, agent) == ["b", "a"]


def test_threads_get_the_models_replies_in_their_recorded_order(server, path):
    def agent():
        answers = []
        jobs = [
            lambda: compute() or answers.append(ask(server.url, "a")),
            lambda: answers.append(ended(ask(server.url, "b"))),
        ]
        threads = [threading.Thread(target=job) for job in jobs]
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()
        return ask(server.url, " then ".join(answers))

    assert always(path, agent) == "b then a"


def test_plain_http_ends_in_its_recorded_order(web, path):
    def get(key):
        with urllib.request.urlopen(f"{web}/{key}") as reply:
            return ended(reply.read())

    def agent():
        got = []
        completed(lambda: compute() or got.append(get("a")), lambda: got.append(get("b")))
        return got

    assert always(path, agent) == [b"<b", b"<a"]


@pytest.mark.parametrize("client", ["tool", "httpx", "aiohttp"])
def test_tasks_complete_in_their_recorded_order(web, path, client):
    async def get(key):
        if client == "tool":
            return await fetch_async(key, 0.05 if key == "b" else 0.001)
        if client == "httpx":
            async with httpx.AsyncClient(verify=False) as session:
                return ended((await session.get(f"{web}/{key}")).text[1:])
        async with aiohttp.ClientSession() as session, session.get(f"{web}/{key}") as reply:
            return ended((await reply.text())[1:])

    async def late():
        await asyncio.to_thread(operator.call, compute)  # A library's job, whose end is not ordered.
        return await get("a")

    assert always(path, lambda: asyncio.run(completed_async(late(), get("b")))) == ["b", "a"]


def test_waiting_for_its_turn_does_not_time_a_call_out(path):
    async def late():
        await asyncio.to_thread(real.sleep, 1 if recording.is_set() else 0)
        return await asyncio.wait_for(fetch_async("a", 0.001), 0.3)

    assert always(path, lambda: asyncio.run(completed_async(late(), fetch_async("b", 0.5)))) == ["b", "a"]


def test_a_task_that_never_awaits_is_not_interleaved(path):
    async def quick(key):
        return key

    async def job(key, log):
        log.append(f"{key} begins")
        log.append(f"{await quick(key)} ends")

    async def agent(keys):
        log = []
        await asyncio.gather(*(job(key, log) for key in keys))
        return log

    tools = [replay.tool(quick, effect="local")]
    with replay.use(path, mode="record", tools=tools):
        asyncio.run(agent("ab"))
    with replay.use(path, mode="replay", tools=tools):
        assert asyncio.run(agent("ba")) == ["b begins", "b ends", "a begins", "a ends"]


def test_each_job_in_a_queue_has_its_uuid_whichever_worker_takes_it(path):
    def agent():
        jobs, results = queue.Queue(), queue.Queue()

        def work(number):
            # The workers come to the queue the other way round in a replay.
            time.sleep(0.01 * (number if recording.is_set() else 3 - number))
            while (job := jobs.get()) is not None:
                results.put(fetch(f"{job} {uuid.uuid4()}", 0.02))

        for job in [*"abcdef", None, None, None]:
            jobs.put(job)
        workers = [threading.Thread(target=work, args=(number,)) for number in range(3)]
        for worker in workers:
            worker.start()
        done = [results.get() for _ in range(6)]
        for worker in workers:
            worker.join()
        return done

    assert len({result.split()[1] for result in always(path, agent)}) == 6


def test_an_order_that_cannot_be_kept_holds_nothing_up(path):
    def one_by_one():
        began = time.time()
        return [fetch("a"), fetch("b", 0.05)], time.time() - began < 5

    record(path, computes_first)
    assert again(path, one_by_one) == (["a", "b"], True)
    with warnings.catch_warnings(action="ignore", category=replay.ReplayWarning):
        assert again(path, lambda: completed(lambda: fetch("a"))) == ["a"]


def test_a_thread_that_spins_does_not_hang_a_call_that_waits_for_its_turn(path, monkeypatch):
    def spinning():
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(fetch, "a")
            while not first.done():
                pass
        return [first.result(), fetch("b", 0.05)]

    monkeypatch.setattr(steps, "_SPIN_CPU_S", 0.02)
    monkeypatch.setattr(steps, "_SLOWER", 0)
    record(path, computes_first)
    cassette = store.load(path)
    store.save(path, replace(cassette, entries=tuple(replace(e, duration_s=0.0) for e in cassette.entries)))
    assert again(path, spinning) == ["a", "b"]


def test_nothing_waits_for_a_call_that_a_fault_holds_up(path):
    def job(key, seconds):
        try:
            return fetch(key, seconds)
        except TimeoutError:
            return "timed out"

    def agent():
        return completed(lambda: compute() or job("a", 0), lambda: job("b", 0.05))

    record(path, agent)
    assert again(path, agent, faults=[faults.timeout("fetch#1")]) == ["a", "timed out"]


def test_a_cassette_with_no_order_goes_by_durations_and_none_is_stored_without_a_race(path):
    record(path, computes_first)
    store.save(path, replace(store.load(path), readings={}))
    assert again(path, computes_first) == ["a", "b"]
    record(path, lambda: [completed(lambda: fetch("a")), fetch("b"), completed(lambda: fetch("c"))])
    assert store.load(path).readings == {}
