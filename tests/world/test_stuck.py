"""Hangs, the watchdog, and code that swallows what is meant to stop it."""

import asyncio
import contextlib
import math
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from replay.inprocess.world import real
from tests.world.bare import Stopped, running

HOUR = 3600
POOL = ThreadPoolExecutor(2)


def in_this_thread(world):
    world.sleep(math.inf)


def in_a_job(world):
    POOL.submit(in_this_thread, world).result()


def in_a_pool_that_is_left(world):
    with ThreadPoolExecutor() as pool, contextlib.suppress(TimeoutError):
        pool.submit(in_this_thread, world).result(5)


def in_a_thread(world):
    thread = threading.Thread(target=in_this_thread, args=[world])
    thread.start()
    thread.join()


def in_a_task(world):
    async def main():
        await asyncio.gather(world.asleep(math.inf), asyncio.sleep(5))

    asyncio.run(main())


def in_a_task_group(world):
    async def main():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.to_thread(in_this_thread, world))

    asyncio.run(main())


def behind_a_lock(world):
    lock = threading.Lock()

    def hold():
        with lock:
            in_this_thread(world)

    for job in [POOL.submit(hold), POOL.submit(hold)]:
        job.result()


def on_an_event(world):
    threading.Event().wait()


@pytest.mark.parametrize(
    "hang",
    [
        in_this_thread,
        in_a_job,
        in_a_pool_that_is_left,
        in_a_thread,
        in_a_task,
        in_a_task_group,
        behind_a_lock,
        on_an_event,
    ],
)
def test_a_wait_with_no_deadline_is_stopped(hang):
    with running() as run, pytest.raises((Stopped, BaseExceptionGroup)):
        hang(run.world)
    assert (run.reasons, run.stragglers, run.closed) == (["no_deadline"], [], True)


def test_a_real_timeout_on_a_simple_queue_is_no_hang():
    with running() as run, pytest.raises(queue.Empty):
        POOL.submit(in_this_thread, run.world)
        queue.SimpleQueue().get(timeout=0.5)
    assert (run.reasons, run.stragglers) == ([], [])


def test_the_injected_wait_is_named_first():
    with running() as run, pytest.raises(Stopped):
        in_a_job(run.world)
    assert run.functions == ["in_this_thread", "in_a_job"]


async def test_a_hang_in_a_running_loop_spares_other_tasks():
    bystander = asyncio.create_task(asyncio.Event().wait())
    with running() as run, pytest.raises(Stopped):
        await run.world.asleep(math.inf)
    await asyncio.sleep(0)
    assert (run.reasons, bystander.done()) == (["no_deadline"], False)
    bystander.cancel()


async def test_a_hang_in_one_run_spares_another():
    async def one(duration_s):
        with running() as run, contextlib.suppress(Stopped):
            await run.world.asleep(duration_s)
        return run.reasons

    assert await asyncio.gather(one(HOUR), one(math.inf), one(2 * HOUR)) == [[], ["no_deadline"], []]


def test_polling_for_ever_passes_the_virtual_limit():
    with running(virtual_limit_s=HOUR) as run, pytest.raises(Stopped):
        job = POOL.submit(in_this_thread, run.world)
        while not job.done():
            time.sleep(10)
    assert (run.reasons, run.world.elapsed_s()) == (["virtual_limit"], HOUR)


def test_a_new_site_renews_the_virtual_limit():
    with running(virtual_limit_s=HOUR) as run:
        for _ in range(3):
            time.sleep(HOUR - 1)
            run.world.progress(True)
    assert run.reasons == []


def test_an_excused_wait_goes_on_until_the_outside_ends_it():
    asked, answered = threading.Event(), threading.Event()
    outsider = threading.Thread(target=lambda: (asked.wait(), answered.set()))
    outsider.start()
    with running(excuse=lambda: asked.set() or True) as run:
        assert answered.wait()
    outsider.join()
    assert run.reasons == []


def test_an_excused_wait_is_judged_again():
    excuses = [False, True]
    with running(excuse=excuses.pop) as run, pytest.raises(Stopped):
        in_this_thread(run.world)
    assert (run.reasons, excuses) == (["no_deadline"], [])


def spin():
    while True:
        pass


def block():
    lock = threading.Lock()
    with lock:
        lock.acquire()


def spin_and_swallow():
    while True:
        with contextlib.suppress(BaseException):
            spin()


def spin_in_a_task():
    async def main():
        spin()

    asyncio.run(main())


@pytest.mark.parametrize(
    "unseen", [spin, block, spin_and_swallow, spin_in_a_task, lambda: POOL.submit(spin).result()]
)
def test_the_watchdog_ends_what_the_clock_cannot_see(unseen):
    tracer = sys.gettrace()
    with running(real_limit_s=0.05) as run, pytest.raises(Stopped):
        unseen()
    assert (run.reasons, run.stragglers, sys.gettrace()) == (["watchdog"], [], tracer)


def test_the_watchdog_ends_a_run_on_another_thread():
    def one():
        with running(real_limit_s=0.05) as run, pytest.raises(Stopped):
            spin()
        return run.reasons

    assert POOL.submit(one).result(60) == ["watchdog"]


def test_calls_keep_the_watchdog_quiet():
    with running(real_limit_s=10) as run:
        run.world.idle_real_s = 9
        run.world.progress(False)
        real.sleep(0.03)
        assert run.world.idle_real_s < 9


def swallow(world, cleaned):
    try:
        while True:
            try:
                while True:
                    with contextlib.suppress(BaseException):
                        world.sleep(math.inf)
            except BaseException:
                continue
    finally:
        for done in (False, False, True):
            cleaned[:] = [done]


def swallow_in_a_task(world, cleaned):
    async def main():
        try:
            while True:
                with contextlib.suppress(BaseException):
                    await world.asleep(math.inf)
                with contextlib.suppress(BaseException):
                    await asyncio.sleep(1)
        finally:
            cleaned.append(True)

    asyncio.run(main())


@pytest.mark.parametrize("agent", [swallow, swallow_in_a_task, lambda *a: POOL.submit(swallow, *a).result()])
def test_an_agent_that_swallows_everything_is_stopped_and_cleans_up(agent):
    cleaned, tracer = [], sys.gettrace()
    with running() as run, pytest.raises(Stopped):
        agent(run.world, cleaned)
    assert (cleaned, run.stragglers, sys.gettrace()) == ([True], [], tracer)
