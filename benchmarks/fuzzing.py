"""The fuzzer's speed: on a short agent, on a long one, and over two workers."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import anthropic

import replay
from benchmarks.measure import Row, cpu_s, interleaved
from benchmarks.workload import BareMock, guarded_agent, look_up

_SCENARIO_FILE = """\
import sys

sys.path.insert(0, {root!r})

import anthropic
from benchmarks.fuzzing import scenario_of

scenario = scenario_of(lambda: anthropic.Anthropic(api_key="none"), 4, unguarded_turn=3)
"""


def scenario_of(
    new_client: Callable[[], anthropic.Anthropic],
    turns: int,
    *,
    unguarded_turn: int = 0,
    checks: tuple[Callable[[replay.Trace], bool], ...] = (),
) -> replay.Scenario:
    """Its agent builds a new client for every run."""
    return replay.Scenario(
        name=f"{turns}-turns-{unguarded_turn}",
        agent=lambda turns: guarded_agent(new_client(), turns, unguarded_turn=unguarded_turn),
        input=turns,
        tools=[replay.tool(look_up, effect="read")],
        checks=checks,
    )


def rows(new_client: Callable[[], anthropic.Anthropic]) -> Iterator[Row]:
    yield from _short(new_client)
    yield from _long(new_client)
    yield from _workers(new_client)


def _short(new_client: Callable[[], anthropic.Anthropic]) -> Iterator[Row]:
    calls: list[int] = []

    def counted(trace: replay.Trace) -> bool:
        calls.append(len(trace.model_calls))
        return True

    scenario, mock = scenario_of(new_client, 4, checks=(counted,)), BareMock(4)
    scenario.run_sync(mode="record")
    took = interleaved(
        {"fuzz": scenario.fuzz, "floor": lambda: [guarded_agent(mock.client, 4) for _ in range(200)]}, 3
    )
    calls.clear()
    started_s = time.monotonic()
    busy = cpu_s(scenario.fuzz) / (time.monotonic() - started_s)
    ours, floor = sum(calls) / took["fuzz"], 800 / took["floor"]
    yield Row(
        "Fuzz a 4-turn agent, share of the floor's model calls a second",
        ours / floor,
        at_least=0.8,
        detail=f"{ours:,.0f} against {floor:,.0f}; {len(calls)} runs in {took['fuzz']:.1f} s",
    )
    yield Row(
        "… share of its real time spent computing", busy, at_least=0.95, detail="a real sleep lowers it"
    )


def _long(new_client: Callable[[], anthropic.Anthropic]) -> Iterator[Row]:
    scenario = scenario_of(new_client, 50, unguarded_turn=45)
    scenario.run_sync(mode="record")
    reports: list[replay.Report] = []
    before_s = interleaved({"clean": scenario.run_sync}, 15)["clean"]
    fuzz_s = cpu_s(lambda: reports.append(scenario.fuzz()))
    clean_s = (before_s + interleaved({"clean": scenario.run_sync}, 15)["clean"]) / 2
    planted = [f for f in reports[0].findings if [fault.site for fault in f.faults] == ["look_up#45"]]
    assert planted, "the defect at turn 45 was not found"
    yield Row(
        "Fuzz a 50-turn agent, in clean replays",
        fuzz_s / clean_s,
        at_most=300,
        detail=f"{reports[0].runs} runs in {fuzz_s:.0f} s; the defect at turn 45 is found",
    )


def _workers(new_client: Callable[[], anthropic.Anthropic]) -> Iterator[Row]:
    scenario_of(new_client, 4, unguarded_turn=3).run_sync(mode="record")
    Path("spread.py").write_text(_SCENARIO_FILE.format(root=str(Path(__file__).parents[1])), encoding="utf-8")
    (one_s, found), (two_s, found_by_two) = map(partial(_command_s, 3_000), (1, 2))
    assert found and found == found_by_two, "the findings depend on the workers"
    detail = f"real time of the whole command, 3,000 examples: {one_s:.0f} s and {two_s:.0f} s"
    yield Row("Two workers, times faster than one", one_s / two_s, at_least=1.7, detail=detail)


def _command_s(examples: int, workers: int) -> tuple[float, list[object]]:
    shutil.rmtree(".replay", ignore_errors=True)
    command = f"-m replay fuzz spread.py --examples {examples} --workers {workers} --json out.json"
    started_s = time.monotonic()
    subprocess.run([sys.executable, *command.split()], capture_output=True)
    took_s = time.monotonic() - started_s
    findings = json.loads(Path("out.json").read_bytes())["entries"][0]["fuzz"]["findings"]
    return took_s, [(finding["id"], finding["faults"]) for finding in findings]
