"""Sleeps and timeouts across threads. They last for hours, so none can have been waited for."""

import concurrent.futures as futures
import logging
import queue
import sched
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from multiprocessing.pool import ThreadPool
from time import monotonic, sleep

import pytest
import tenacity

from replay.inprocess.world import real
from tests.world.bare import START_S, running

HOUR = 3600
POOL = futures.ThreadPoolExecutor(2)
POOL.submit(int).result()


def start(target, *args):
    thread = threading.Thread(target=target, args=args)
    thread.start()
    return thread


def test_every_clock_moves_with_a_sleep():
    with running() as run:
        before = time.monotonic(), time.perf_counter(), time.monotonic_ns() / 1e9, time.time()
        time.sleep(HOUR)
        after = time.monotonic(), time.perf_counter(), time.monotonic_ns() / 1e9, time.time()
        now = datetime.now(UTC)
    assert [b - a for a, b in zip(before, after, strict=True)] == pytest.approx([HOUR] * 4, abs=1e-3)
    assert now.timestamp() == pytest.approx(START_S + HOUR, abs=1e-3)
    assert run.world.elapsed_s() == HOUR


def back_off(wait=time.sleep):
    wait(HOUR)


class Limiter:
    def __init__(self):
        self.pause = time.sleep


LIMITER = Limiter()


@pytest.mark.parametrize("wait", [lambda: sleep(HOUR), back_off, lambda: LIMITER.pause(HOUR)])
def test_a_reference_taken_before_the_run_is_virtual(wait):
    with running():
        began = monotonic()
        wait()
        assert monotonic() - began == pytest.approx(HOUR, abs=1e-3)
    assert sleep is real.sleep


def test_parallel_sleeps_overlap_and_end_in_order():
    woke = []
    with running() as run:
        threads = [start(lambda n: (time.sleep(n * HOUR), woke.append(n)), n) for n in (3, 1, 2)]
        for thread in threads:
            thread.join()
    assert woke == [1, 2, 3]
    assert run.world.elapsed_s() == 3 * HOUR


def get(box):
    with pytest.raises(queue.Empty):
        box.get(timeout=HOUR)


def put():
    box = queue.Queue(1)
    box.put(0)
    with pytest.raises(queue.Full):
        box.put(1, timeout=HOUR)


def result():
    with pytest.raises(TimeoutError):
        futures.Future().result(HOUR)


def completed():
    with pytest.raises(TimeoutError):
        list(futures.as_completed([futures.Future()], HOUR))


def barrier():
    with pytest.raises(threading.BrokenBarrierError):
        threading.Barrier(2).wait(HOUR)


def wait_for():
    with (condition := threading.Condition()):
        assert not condition.wait_for(bool, HOUR)


def scheduler():
    plan = sched.scheduler(time.monotonic, time.sleep)
    plan.enter(HOUR, 0, int)
    plan.run()


WAITS = {
    "Event": lambda: threading.Event().wait(HOUR),
    "Semaphore": lambda: threading.Semaphore(0).acquire(timeout=HOUR),
    "Queue.get": lambda: get(queue.Queue()),
    "Queue.put": put,
    "Future.result": result,
    "wait": lambda: futures.wait([futures.Future()], HOUR),
    "as_completed": completed,
    "Barrier": barrier,
    "Condition": wait_for,
    "Thread.join": lambda: start(time.sleep, 2 * HOUR).join(HOUR),
    "sched": scheduler,
}


@pytest.mark.parametrize("name", WAITS)
def test_a_timeout_fires_on_time(name):
    with running() as run:
        WAITS[name]()
    assert run.world.elapsed_s() == pytest.approx(HOUR, abs=1e-3)
    assert (run.reasons, run.stragglers) == ([], [])


def test_an_earlier_answer_forestalls_a_timeout():
    box = queue.Queue()
    with running() as run:
        threading.Timer(HOUR, box.put, ["here"]).start()
        assert box.get(timeout=HOUR + 1) == "here"
    assert run.world.elapsed_s() == HOUR


def test_a_computing_thread_holds_time_still():
    def compute():
        end = real.monotonic() + 0.08
        while real.monotonic() < end:
            pass
        return "done"

    with running() as run:
        assert POOL.submit(compute).result(0.001) == "done"
    assert run.world.elapsed_s() == 0


def test_jobs_queue_behind_the_workers_of_a_pool_made_at_import():
    with running() as run:
        jobs = [POOL.submit(time.sleep, HOUR) for _ in range(5)]
        with pytest.raises(TimeoutError):
            jobs[-1].result(2.5 * HOUR)
        assert [job.done() for job in jobs] == [True, True, True, True, False]
        jobs[-1].result()
    assert run.world.elapsed_s() == 3 * HOUR


def test_leaving_a_pool_waits_for_its_jobs():
    with running() as run, futures.ThreadPoolExecutor(3) as pool:
        pool.map(time.sleep, [HOUR, 2 * HOUR, HOUR])
    assert run.world.elapsed_s() == 2 * HOUR


def test_the_pool_of_multiprocessing():
    with running() as run, ThreadPool(2) as pool:
        assert pool.map(lambda n: time.sleep(HOUR) or n, [1, 2], 1) == [1, 2]
    assert run.world.elapsed_s() == pytest.approx(HOUR, abs=1)
    assert run.stragglers == []


def test_a_worker_started_before_the_run_is_waited_for():
    jobs, answers = queue.Queue(), queue.Queue()

    def work():
        for hours in iter(jobs.get, None):
            time.sleep(hours * HOUR)
            answers.put(hours)

    worker = start(work)
    try:
        for _ in range(3):
            with running() as run:
                jobs.put(2)
                with pytest.raises(queue.Empty):
                    answers.get(timeout=HOUR)
                assert answers.get(timeout=2 * HOUR) == 2
            assert (run.world.elapsed_s(), run.stragglers) == (2 * HOUR, [])
    finally:
        jobs.put(None)
        worker.join()


def test_a_thread_blocked_on_a_lock_lets_its_holder_sleep():
    lock, order = threading.Lock(), []

    def work(name):
        with lock:
            time.sleep(HOUR)
            order.append(name)

    with running() as run:
        for thread in [start(work, name) for name in "abc"]:
            thread.join()
    assert sorted(order) == ["a", "b", "c"]
    assert run.world.elapsed_s() == 3 * HOUR


def test_a_simple_queue_lets_its_writer_sleep():
    box = queue.SimpleQueue()
    with running() as run:
        start(lambda: (time.sleep(HOUR), box.put("here")))
        assert box.get() == "here"
    assert run.world.elapsed_s() == HOUR


def test_tenacity_backs_off_and_gives_up():
    attempts = []

    @tenacity.retry(wait=tenacity.wait_exponential(HOUR), stop=tenacity.stop_after_delay(5 * HOUR))
    def flaky():
        attempts.append(run.world.elapsed_s() / HOUR)
        raise OSError

    with running() as run, pytest.raises(tenacity.RetryError):
        flaky()
    assert attempts == [0, 1, 3, 7]


def test_spinning_on_the_clock_ends():
    with running() as run:
        end = time.monotonic() + 0.02
        while time.monotonic() < end:
            pass
    assert run.reasons == []


def test_log_records_bear_the_virtual_time():
    with running():
        time.sleep(HOUR)
        record = logging.makeLogRecord({})
    assert record.created == pytest.approx(START_S + HOUR)


def test_a_thread_of_no_run_keeps_real_time():
    asked, seen = threading.Lock(), []
    asked.acquire()
    thread = start(lambda: (asked.acquire(), seen.append((time.monotonic(), time.time()))))
    with running():
        time.sleep(100 * HOUR)
        asked.release()
        thread.join()
    assert seen[0] == pytest.approx((real.monotonic(), real.time()), abs=HOUR)


def read_pipe(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        return process.stdout.read()


def poll(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            time.sleep(0.01)
        return process.stdout.read()


@pytest.mark.parametrize("wait", [lambda c: subprocess.check_output(c, timeout=60), read_pipe, poll])
def test_time_does_not_jump_while_a_subprocess_is_awaited(wait):
    command = [sys.executable, "-SIc", "import time; time.sleep(0.1); print(end='done')"]
    with running() as run:
        assert POOL.submit(wait, command).result(60) == b"done"
    assert run.world.elapsed_s() < 60


def test_a_timeout_still_fires_while_a_subprocess_is_awaited():
    with running(), subprocess.Popen([sys.executable, "-SIc", "input()"], stdin=subprocess.PIPE) as process:
        job = POOL.submit(process.wait)
        with pytest.raises(TimeoutError):
            job.result(0.05)
        process.kill()
        assert job.result() != 0


@pytest.mark.parametrize(
    ("seconds", "error"), [(-1, ValueError), (float("nan"), ValueError), ("1", TypeError)]
)
def test_a_bad_duration_raises_as_it_does_outside(seconds, error):
    with running(), pytest.raises(error):
        time.sleep(seconds)


def test_going_live_keeps_what_a_timer_had_left():
    with running() as run:
        job = POOL.submit(time.sleep, HOUR + 0.02)
        time.sleep(HOUR)
        run.world.go_live()
        job.result()
        assert time.time() == pytest.approx(real.time(), abs=60)
    assert HOUR + 0.02 <= run.world.elapsed_s() < HOUR + 60
