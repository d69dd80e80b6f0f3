import os
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from replay.fuzz.workers import Workers
from tests.support.corpus import ROOT

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="This system can't fork.")

# In a process of its own, since the threads of a test session would rule forking out.
_PROGRAM = """
import os
from contextlib import closing
from replay.fuzz.workers import Died, Workers

def where(bench, number):
    if number < 0:
        os._exit(1)
    return number, os.getpid()

with closing(Workers(2, lambda: "bench")) as workers:
    done = [workers.result(job, "bench") for job in [workers.submit(where, n) for n in range(6)]]
    print([number for number, _ in done], len({pid for _, pid in done} - {os.getpid()}))
    for job in [workers.submit(where, n) for n in (-1, -1, -1, 7)]:
        try:
            number, pid = workers.result(job, "bench")
            print(number, pid != os.getpid())
        except Died as died:
            print(died)
"""


def test_jobs_are_shared_and_come_back_in_order_and_a_dead_worker_is_replaced():
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM], cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert done.stdout.splitlines() == ["[0, 1, 2, 3, 4, 5] 2", *["exit code 1"] * 3, "7 True"], done.stderr


def test_a_program_with_a_thread_of_its_own_is_not_forked():
    stop = threading.Event()
    thread = threading.Thread(target=stop.wait)
    thread.start()
    try:
        with closing(Workers(2, lambda: "bench")) as workers:
            assert workers.result(workers.submit(lambda _: os.getpid()), "bench") == os.getpid()
    finally:
        stop.set()
        thread.join()
    assert "would lack the thread" in workers.note
