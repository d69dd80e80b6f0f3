"""What a restart adds to a run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import anthropic

import replay
from benchmarks.measure import Row, interleaved
from benchmarks.workload import guarded_agent, look_up


def rows(new_client: Callable[[], anthropic.Anthropic]) -> Iterator[Row]:
    for turns in (4, 50):
        scenario = replay.Scenario(
            name=f"restart-{turns}",
            setup=dict,
            agent_factory=lambda _store: partial(guarded_agent, new_client()),
            input=turns,
            tools=[replay.tool(look_up, effect="read")],
        )
        scenario.run_sync(mode="record")
        # The dearest case: it dies at its last call, and has saved nothing.
        killed = partial(scenario.run_sync, faults=[replay.faults.restart(f"model#{turns}")])
        took = interleaved({"clean": scenario.run_sync, "killed": killed}, 200 // turns + 5)
        yield Row(
            f"A run of {turns} turns with a restart at its last call, in clean replays",
            took["killed"] / took["clean"],
            at_most=3,
            detail=f"{took['killed'] * 1000:.1f} ms against {took['clean'] * 1000:.1f}",
        )
