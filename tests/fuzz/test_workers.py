import os
import signal
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from replay.fuzz.workers import Workers
from tests.fuzz.small import Fragile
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


_DYING = """
import os, sys, replay
from replay.fuzz.campaign import fuzz
from replay.fuzz.options import Options
from tests.fuzz import small
from tests.quality import cases, habits, shop

class Dying(small.Fragile):
    remembered = None

    def result(self, use):
        if self.remembered is None:
            Dying.remembered = True  # A branch that each process takes once.
        result = super().result(use)
        if result["content"] == "{}" and deadly:
            os.kill(os.getpid(), 9)
        return result

scenario = replay.Scenario(name="shop", agent_factory=lambda: Dying(sys.argv[1]), input=shop.QUESTION,
                           tools=Dying.tools, cassette="shop.cassette")
with cases.only({"timeout", "empty"}):
    deadly = False
    print(len({repr(small.told(fuzz(scenario, Options(examples=20, workers=n)))) for n in (2, 1)}))
    deadly = True
    report = fuzz(scenario, Options(examples=0, workers=2))
print([finding.check for finding in report.findings], *report.harness.deadly, sep="\\n")
"""


def test_workers_change_no_run_and_one_that_dies_loses_no_finding(record, tmp_path):
    url = str(record(Fragile).agent_factory().client.base_url)
    (tmp_path / "dying.py").write_text(_DYING)
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "dying.py", url], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "1",
        "['no_crash']",
        f"the agent's process dies (signal 9, {signal.strsignal(9)}) under empty:lookup#1 "
        "with the reaction follow",
    ], done.stderr
