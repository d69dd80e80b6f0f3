"""A run leaves the process as it found it, however many there are, and in a forked child."""

import asyncio
import gc
import math
import os
import queue
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest import mock

import pytest
import time_machine

from replay.inprocess import world
from replay.inprocess.world import real, scope
from replay.inprocess.world.clock import clock
from tests.world.bare import START_S, Stopped, running

HOUR = 3600
POOL = ThreadPoolExecutor(2)


def snapshot():
    owners = (time, random, random.Random, queue, threading.Thread, threading.Condition, subprocess.Popen)
    owners += (ThreadPoolExecutor, asyncio.BaseEventLoop)
    return (
        [dict(vars(owner)) for owner in owners],
        (threading._time, uuid.uuid4.__code__, sys.gettrace(), signal.getsignal(signal.SIGURG)),
        (random.getstate(), dict(os.environ), list(time_machine.traveller_stack), world.current()),
    )


def eventful():
    with running(readings={"zone": [[9 * HOUR, "KST"]]}) as run, pytest.raises(Stopped):
        POOL.submit(time.sleep, 10 * HOUR)
        threading.Timer(10 * HOUR, int).start()
        time.sleep(HOUR + random.random())
        POOL.submit(run.world.sleep, math.inf).result()
    assert (run.reasons, run.stragglers, run.closed) == (["no_deadline"], [], True)
    return run


def test_a_run_leaves_nothing_changed():
    before = snapshot()
    eventful()
    assert snapshot() == before
    assert datetime.now(UTC).timestamp() > START_S + 100 * HOUR
    assert time.monotonic is real.monotonic


def test_many_runs_leak_nothing():
    others = set(threading.enumerate())
    with world.kept():
        worlds = [weakref.ref(eventful().world) for _ in range(300)]
    for thread in set(threading.enumerate()) - others - POOL._threads:
        thread.join(60)
    assert set(threading.enumerate()) <= others | POOL._threads
    assert not any((scope.workers, scope.active, clock._busy, clock._timers, clock._pools, clock._holds))
    gc.collect()
    assert sum(ref() is not None for ref in worlds) <= 2


def test_time_never_steps_back_between_kept_runs():
    with world.kept():
        with running():
            time.sleep(HOUR)
            first = time.monotonic()
        with running():
            assert time.monotonic() >= first - 0.001


def test_a_module_imported_during_a_run_gets_the_real_functions_back(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("from time import sleep\n")
    monkeypatch.syspath_prepend(tmp_path)
    with running() as run:
        import imported_late

        imported_late.sleep(HOUR)
    del sys.modules["imported_late"]
    assert (run.world.elapsed_s(), imported_late.sleep) == (HOUR, real.sleep)


def test_a_tests_own_patches_hold():
    with mock.patch("time.sleep") as sleep, running():
        time.sleep(HOUR)
    sleep.assert_called_once_with(HOUR)
    with running(), time_machine.travel(datetime(2001, 1, 1, tzinfo=UTC), tick=False):
        assert datetime.now(UTC).year == 2001
    with time_machine.travel(datetime(2001, 1, 1, tzinfo=UTC), tick=False):
        with running(virtual=False):
            assert datetime.now(UTC).year == 2001
        assert datetime.now(UTC).year == 2001
    assert time.sleep is real.sleep


def in_a_child(work):
    pid = os.fork()
    if pid:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        signal.alarm(60)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="This system can't fork.")
forks_with_threads = pytest.mark.filterwarnings("ignore:.*is multi-threaded:DeprecationWarning")


@needs_fork
@forks_with_threads
def test_runs_work_in_a_child_although_the_pools_threads_are_gone():
    def work():
        eventful()
        with running(real_limit_s=0.05) as run, pytest.raises(Stopped):
            while True:
                pass
        assert run.reasons == ["watchdog"]

    with world.kept():
        eventful()
        assert in_a_child(work) == 0


@needs_fork
@forks_with_threads
def test_a_child_forked_within_a_run_keeps_real_time_and_can_start_its_own():
    def work():
        began = real.monotonic()
        time.sleep(0.01)
        assert real.monotonic() - began >= 0.01
        with running() as inner:
            POOL.submit(time.sleep, HOUR).result()
        assert inner.world.elapsed_s() == HOUR

    with running() as run:
        POOL.submit(time.sleep, 10 * HOUR)
        with run.world.real_io():
            assert in_a_child(work) == 0


def test_a_library_may_wrap_the_patches_in_one_run_and_keep_them(monkeypatch):
    def traced(original):
        def call(*args, **kwargs):
            seen.append(original)
            return original(*args, **kwargs)

        return call

    def submit(executor, function, *args):
        return inner_submit(executor, traced(function), *args)

    seen, hooked = [], [(ThreadPoolExecutor, "submit"), (threading.Thread, "start")]
    for owner, name in hooked:
        monkeypatch.setattr(owner, name, getattr(owner, name))  # To be put back.
    with running():
        inner_submit, ThreadPoolExecutor.submit = ThreadPoolExecutor.submit, submit
        threading.Thread.start = traced(threading.Thread.start)
    for _ in range(2):
        seen.clear()
        with running() as run:
            POOL.submit(time.sleep, HOUR).result()
            (thread := threading.Timer(HOUR, int)).start()
            thread.join()
        assert run.world.elapsed_s() == 2 * HOUR
        assert len(seen) >= 2
    assert POOL.submit(int).result() == 0
