"""What replay adds to an agent that is a process. It needs: npm install --prefix tests/process/agents

    python -m benchmarks.processes

The agent is a Node program on Anthropic's SDK that calls its model twice. The server is scripted.
"""

from __future__ import annotations

import os
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import replay
from benchmarks.measure import HEADING, Row
from tests.support.commands import AGENTS, ANSWER, QUESTION, stock
from tests.support.servers import model_server

ROUNDS = 15


def cost(work: Callable[[], object]) -> tuple[float, float]:
    """CPU time, with that of all the processes that it starts, and real time."""

    def now() -> tuple[float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime, time.perf_counter()

    before = now()
    work()
    after = now()
    return after[0] - before[0], after[1] - before[1]


def main() -> None:
    words = ["node", str(AGENTS / "anthropic.mjs"), QUESTION]
    with tempfile.TemporaryDirectory() as folder, model_server(stock) as server:
        os.chdir(folder)
        env = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "dummy"}
        command = replay.Command(words, env=env, own_tools_run=True)
        scenario = replay.Scenario(name="stock", agent=command, cassette=Path(folder, "stock.cassette"))
        scenario.run_sync(mode="record")

        def bare() -> None:
            done = subprocess.run(words, env={**os.environ, **env}, capture_output=True, text=True)
            assert done.stdout.strip() == ANSWER

        def replayed() -> None:
            assert scenario.run_sync().answer == ANSWER

        rounds = [(cost(bare), cost(replayed)) for _ in range(ROUNDS + 1)][1:]
        reports: list[replay.Report] = []
        fuzz = cost(lambda: reports.append(scenario.fuzz()))

    print(HEADING)
    for index, kind in enumerate(("CPU", "real")):
        alone, ours = (statistics.median(taken[which][index] for taken in rounds) for which in (0, 1))
        detail = f"{ours:.2f} s against {alone:.2f} s"
        print(Row(f"A replayed run over a bare one, in {kind} time", ours / alone, 1.2, detail=detail))
        detail = f"{fuzz[index]:.0f} s for {reports[0].runs} runs"
        print(Row(f"A default fuzz, in replayed runs of {kind} time", fuzz[index] / ours, 200, detail=detail))


if __name__ == "__main__":
    main()
