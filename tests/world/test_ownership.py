"""Which run a call belongs to, and what becomes of work that outlasts its run."""

import asyncio
import contextlib
import contextvars
import queue
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import replay
from replay import faults
from replay.errors import Halt
from replay.inprocess.world import ending, real
from tests.world.agents import ask, ask_async, lookup, ran

POOL = ThreadPoolExecutor(1)
POOL.submit(int).result()
ORIGINAL = lookup.__code__


def prompts(trace):
    return [call.text for call in trace.model_calls]


def in_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    "hand_over",
    [
        in_a_thread,
        lambda work: POOL.submit(work).result(),
        lambda work: POOL.submit(contextvars.copy_context().run, work).result(),
        lambda work: POOL.submit(contextvars.Context().run, work).result(),
        lambda work: asyncio.run(asyncio.to_thread(work)),
    ],
)
def test_runs_on_two_threads_keep_their_own_work(server, tmp_path, hand_over):
    def one(name, mode):
        with replay.use(tmp_path / f"{name}.cassette", mode=mode, tools=[lookup]) as trace:
            meet.wait()
            hand_over(lambda: (ask(server.url, name), lookup(name)))
            meet.wait()
        return prompts(trace), trace.get_tool_result("lookup").output

    meet = threading.Barrier(2)
    for mode in ("record", "replay"):
        ran.clear()
        server.requests.clear()
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(one, "ab", [mode] * 2)) == [(["a"], "value of a"), (["b"], "value of b")]
    assert (ran, server.requests) == ([], [])


async def test_tasks_each_have_their_own_cassette(server, tmp_path):
    async def one(name, mode):
        with replay.use(tmp_path / f"{name}.cassette", mode=mode) as trace:
            await ask_async(server.url, f"{name}1")
            await asyncio.create_task(ask_async(server.url, f"{name}2"))
            await asyncio.to_thread(ask, server.url, f"{name}3")
        return prompts(trace)

    expected = [[f"{name}{n}" for n in "123"] for name in "abc"]
    for modes in (["record"] * 3, ["replay", "record", "replay"], ["replay"] * 3):
        server.requests.clear()
        assert await asyncio.gather(*map(one, "abc", modes)) == expected
        assert len(server.requests) == 3 * modes.count("record")


@pytest.mark.parametrize("outer_mode", ["record", "replay"])
@pytest.mark.parametrize("inner_mode", ["record", "replay"])
def test_nested_runs(server, tmp_path, outer_mode, inner_mode):
    for modes in (("record", "record"), (outer_mode, inner_mode)):
        with replay.use(tmp_path / "outer.cassette", mode=modes[0]) as outer:
            ask(server.url, "before")
            with replay.use(tmp_path / "inner.cassette", mode=modes[1]) as inner:
                POOL.submit(ask, server.url, "within").result(60)
            ask(server.url, "after")
        assert (prompts(outer), prompts(inner)) == (["before", "after"], ["within"])


@contextlib.contextmanager
def outsider(work):
    """A thread from before any run. Gives a function that has it do the work, by means unseen."""
    go, done = queue.SimpleQueue(), queue.SimpleQueue()

    def main():
        while go.get():
            try:
                done.put(work())
            except BaseException as error:
                done.put(error)

    thread = threading.Thread(target=main)
    thread.start()
    try:
        yield lambda: go.put(True) or done.get()
    finally:
        go.put(False)
        thread.join()


def test_a_thread_of_no_run_belongs_to_the_only_one(server, path):
    with outsider(lambda: ask(server.url, "a")) as call:
        for mode in ("record", "replay", "replay"):
            server.requests.clear()
            with replay.use(path, mode=mode) as trace:
                assert call() == "a"
            assert (prompts(trace), len(server.requests)) == (["a"], mode == "record")


@pytest.mark.parametrize("kind", ["model", "tool"])
def test_a_call_that_cannot_be_placed_is_refused(server, tmp_path, kind):
    server.requests.clear()
    ran.clear()
    with (
        outsider(lambda: ask(server.url, "a") if kind == "model" else lookup("a")) as call,
        pytest.raises(replay.Divergence, match="belongs to no run"),
        replay.use(tmp_path / "a.cassette", mode="record", tools=[lookup]),
        replay.use(tmp_path / "b.cassette", mode="record", tools=[lookup]),
    ):
        outcome = call()
    assert isinstance(outcome, replay.Divergence)
    assert (server.requests, ran) == ([], [])


@pytest.fixture
def recorded(path):
    with replay.use(path, mode="record", tools=[lookup]):
        lookup("a")
    ran.clear()

    @contextlib.contextmanager
    def replaying():
        with replay.use(path, mode="replay", tools=[lookup]):
            lookup("a")
            yield

    return replaying


def late(pause=time.sleep):
    with contextlib.suppress(BaseException):
        pause(0.03)
    lookup("late")


def test_late_and_queued_jobs_never_run_the_real_tool(recorded):
    with recorded():
        jobs = [POOL.submit(late), POOL.submit(late, real.sleep), POOL.submit(lookup, "queued")]
    assert [isinstance(job.exception(0), Halt) for job in jobs] == [True] * 3
    assert (ran, lookup.__code__) == ([], ORIGINAL)
    assert POOL.submit(lookup, "outside").result() == "value of outside"


def test_late_threads_and_timers_never_run_the_real_tool(recorded):
    with recorded():
        threads = [threading.Thread(target=late), threading.Timer(0.01, lookup, ["timer"])]
        threads.append(threading.Thread(target=lambda: (real.sleep(0.02), in_a_thread(late))))
        for thread in threads:
            thread.start()
    for thread in threads:
        thread.join(60)
    assert (ran, [thread.is_alive() for thread in threads]) == ([], [False] * 3)


def test_a_late_callback_of_a_job_never_runs_the_real_tool(recorded):
    with recorded():
        POOL.submit(time.sleep, 1).add_done_callback(lambda _: POOL.submit(lookup, "late"))
    POOL.submit(int).result()
    assert ran == []


async def test_late_tasks_and_callbacks_never_run_the_real_tool(recorded):
    async def stubborn():
        with contextlib.suppress(BaseException):
            await asyncio.sleep(0.01)
        lookup("stubborn")

    async def unstarted():
        lookup("unstarted")

    loop = asyncio.get_running_loop()
    with recorded():
        tasks = [asyncio.create_task(stubborn())]
        await asyncio.sleep(0)
        tasks.append(asyncio.create_task(unstarted()))
        loop.call_later(0.01, lookup, "timer")
        loop.call_soon(lookup, "soon")
    await asyncio.wait(tasks)
    await asyncio.sleep(0.03)
    assert (ran, lookup.__code__) == ([], ORIGINAL)


def test_a_job_that_will_not_finish_is_reported_and_stays_refused(server, recorded, monkeypatch):
    def blocked():
        with gate:
            for call in (lambda: lookup("late"), lambda: ask(server.url, "late")):
                with pytest.raises(replay.Divergence, match="after its run had ended"):
                    call()

    monkeypatch.setattr(ending, "_BLOCKED_WAIT_S", 0.02)
    server.requests.clear()
    with (gate := threading.Lock()):
        with pytest.warns(replay.ReplayWarning, match="still running: job .*blocked"), recorded():
            job = POOL.submit(blocked)
        assert lookup("outside") == "value of outside"
    job.result()
    wait([POOL.submit(int)])
    assert (ran, server.requests, lookup.__code__) == (["outside"], [], ORIGINAL)


def test_an_idle_worker_is_left_alone_and_serves_the_next_run(path):
    jobs, answers = queue.Queue(), queue.Queue()

    def work():
        for key in iter(jobs.get, None):
            answers.put(lookup(key))

    worker = threading.Thread(target=work, daemon=True)
    for mode in ("record", "replay", "replay"):
        with replay.use(path, mode=mode, tools=[lookup]) as trace:
            if mode == "record":
                worker.start()
            jobs.put("a")
            assert answers.get(timeout=60) == "value of a"
        assert trace.has_tool_call("lookup")
    jobs.put(None)
    worker.join()
    assert ran == ["a"]


@pytest.mark.parametrize("started", ["before", "within"])
def test_work_left_in_a_workers_queue_never_runs_the_real_tool(recorded, started):
    jobs = queue.Queue()

    def work():
        for key in iter(jobs.get, None):
            with contextlib.suppress(BaseException):
                real.sleep(0.005)
                lookup(key)

    worker = threading.Thread(target=work)
    if started == "before":
        worker.start()
    with recorded():
        if started == "within":
            worker.start()
        for key in "bcd":
            jobs.put(key)
    jobs.put(None)
    worker.join()
    assert ran == []


@contextlib.contextmanager
def draining(take):
    """A thread from before any run, which looks up each key that `take` gives it."""
    stop = threading.Event()

    def drain():
        while not stop.is_set():
            with contextlib.suppress(queue.Empty):
                lookup(take())

    thread = threading.Thread(target=drain, name="mailer")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def polling(outbox):
    time.sleep(0.02)
    return outbox.get_nowait()


@pytest.mark.parametrize("pause", [time.sleep, lambda seconds: asyncio.run(asyncio.sleep(seconds))])
@pytest.mark.parametrize(
    ("kind", "take"), [(queue.Queue, polling), (queue.SimpleQueue, lambda outbox: outbox.get(timeout=0.02))]
)
@pytest.mark.parametrize("planned", [[], [faults.overloaded("model#1")]])
def test_a_sleep_waits_for_the_call_of_a_thread_from_before_the_run(server, path, kind, take, pause, planned):
    outbox = kind()
    for options in ({"mode": "record"}, {"mode": "replay", "faults": planned}):
        with draining(lambda: take(outbox)), replay.use(path, tools=[lookup], **options) as trace:
            ask(server.url, "a")
            outbox.put("mail")
            pause(0.1)
            while options["mode"] == "record" and not ran:
                pause(0.1)
        assert trace.has_tool_call("lookup")
    assert ran == ["mail"]


def test_work_that_a_thread_from_before_the_run_has_yet_to_do_is_warned_of(server, path):
    outbox = queue.SimpleQueue()
    with draining(lambda: outbox.get(timeout=0.02)):
        with replay.use(path, mode="record", tools=[lookup]):
            ask(server.url, "a")
            outbox.put("mail")
            while not ran:
                time.sleep(0.01)
        with pytest.warns(replay.ReplayWarning) as warned, replay.use(path, mode="replay", tools=[lookup]):
            ask(server.url, "a")
    assert any(re.search("'mailer'.*may run for real", str(warning.message)) for warning in warned)


def test_a_worker_from_before_the_run_that_is_left_in_a_job_is_warned_of(server, path):
    outbox, taken = queue.Queue(), threading.Event()

    def work():
        outbox.get()
        taken.set()
        time.sleep(0.3)

    with replay.use(path, mode="record"):
        ask(server.url, "a")
    thread = threading.Thread(target=work, name="mailer")
    thread.start()
    while not outbox.not_empty._waiters:
        time.sleep(0.001)
    with (
        pytest.warns(replay.ReplayWarning, match="'mailer'.*may run for real"),
        replay.use(path, mode="replay"),
    ):
        ask(server.url, "a")
        outbox.put("mail")
        taken.wait()
    thread.join()
