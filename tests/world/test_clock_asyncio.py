"""Sleeps and timeouts in asyncio and anyio. The async tests run inside pytest-asyncio's own loop."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import anyio.from_thread
import anyio.to_thread
import pytest
import tenacity

from replay.inprocess import world
from replay.inprocess.world import real
from tests.world.bare import running

HOUR = 3600


async def race():
    woke = []

    async def nap(hours):
        await asyncio.sleep(hours * HOUR)
        woke.append(hours)

    def doze(hours):
        time.sleep(hours * HOUR)
        woke.append(hours)

    await asyncio.gather(nap(4), asyncio.to_thread(doze, 3), nap(2), asyncio.to_thread(doze, 1))
    return woke


def test_tasks_and_threads_wake_in_order_in_a_new_loop():
    with running() as run:
        assert asyncio.run(race()) == [1, 2, 3, 4]
    assert (run.world.elapsed_s(), run.stragglers) == (4 * HOUR, [])


async def test_tasks_and_threads_wake_in_order_in_a_running_loop():
    for _ in range(2):
        with running() as run:
            assert await race() == [1, 2, 3, 4]
        assert (run.world.elapsed_s(), run.stragglers) == (4 * HOUR, [])


async def with_timeout(awaitable):
    async with asyncio.timeout(HOUR):
        await awaitable


async def with_anyio(awaitable):
    with anyio.fail_after(HOUR):
        await awaitable


@pytest.mark.parametrize("guard", [lambda wait: asyncio.wait_for(wait, HOUR), with_timeout, with_anyio])
@pytest.mark.parametrize(
    "wait",
    [
        asyncio.sleep,
        anyio.sleep,
        lambda seconds: asyncio.to_thread(time.sleep, seconds),
        lambda seconds: anyio.to_thread.run_sync(time.sleep, seconds, abandon_on_cancel=True),
    ],
)
async def test_a_timeout_fires_only_if_it_is_due_first(guard, wait):
    with running() as run:
        await guard(wait(HOUR - 1))
        with pytest.raises(TimeoutError):
            await guard(wait(HOUR + 1))
    assert (run.world.elapsed_s(), run.stragglers) == (2 * HOUR - 1, [])


async def test_anyio_workers_serve_one_run_after_another():
    def work():
        time.sleep(HOUR)
        return world.current().owner

    for _ in range(3):
        with running() as run, anyio.fail_after(2 * HOUR):
            assert await anyio.to_thread.run_sync(work) is run
        assert (run.world.elapsed_s(), run.stragglers, run.closed) == (HOUR, [], True)


def test_an_anyio_portal():
    with running() as run, anyio.from_thread.start_blocking_portal() as portal:
        portal.call(anyio.sleep, HOUR)
    assert (run.world.elapsed_s(), run.stragglers) == (HOUR, [])


async def test_tenacity_backs_off():
    @tenacity.retry(wait=tenacity.wait_fixed(HOUR), stop=tenacity.stop_after_attempt(4))
    async def flaky():
        raise OSError

    with running() as run, pytest.raises(tenacity.RetryError):
        await flaky()
    assert run.world.elapsed_s() == 3 * HOUR


async def test_a_timeout_around_the_run_keeps_real_time():
    async with asyncio.timeout(600):
        with running():
            await asyncio.sleep(HOUR)
        await asyncio.sleep(0.001)
    assert asyncio.get_running_loop().time() == pytest.approx(real.monotonic(), abs=60)


def test_a_loop_on_a_thread_from_before_the_run():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        for _ in range(3):
            with running() as run:
                future = asyncio.run_coroutine_threadsafe(asyncio.sleep(2 * HOUR, "done"), loop)
                with pytest.raises(TimeoutError):
                    future.result(HOUR)
                assert future.result(2 * HOUR) == "done"
            assert (run.world.elapsed_s(), run.stragglers, run.closed) == (2 * HOUR, [], True)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def test_a_loop_of_its_own_in_a_job():
    with running() as run, ThreadPoolExecutor(1) as pool:
        assert pool.submit(asyncio.run, race()).result(5 * HOUR) == [1, 2, 3, 4]
    assert run.world.elapsed_s() == 4 * HOUR


async def test_time_does_not_jump_while_a_subprocess_is_awaited():
    with running() as run:
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-SIc",
            "import time; time.sleep(0.1); print('done')",
            stdout=asyncio.subprocess.PIPE,
        )
        assert await asyncio.wait_for(process.stdout.readline(), 60) == b"done\n"
        assert await asyncio.wait_for(process.wait(), 60) == 0
    assert run.world.elapsed_s() < 60


async def test_runs_in_tasks_each_keep_their_own_time():
    async def one(hours):
        with running() as run:
            for _ in range(3):
                await asyncio.sleep(hours * HOUR)
                assert world.current().owner is run
        return run.world.elapsed_s() / HOUR

    assert await asyncio.gather(one(1), one(5), one(2)) == [3, 15, 6]


async def test_a_task_that_yields_in_a_loop_lets_timers_fire():
    with running() as run:
        task = asyncio.create_task(asyncio.sleep(0.02))
        while not task.done():
            await asyncio.sleep(0)
    assert run.reasons == []


async def test_a_worker_task_from_before_the_run_answers_in_time():
    jobs = asyncio.Queue()

    async def work():
        while True:
            answer = await jobs.get()
            await asyncio.sleep(0.01)
            answer.set_result("done")

    worker = asyncio.create_task(work())
    await asyncio.sleep(0)
    with running():
        jobs.put_nowait(answer := asyncio.Future())
        assert await asyncio.wait_for(answer, HOUR) == "done"
    worker.cancel()
