"""The memory that a fuzz needs when a tool's result is large."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import anthropic

import replay
from benchmarks.measure import Row, in_fresh_process, peak_mb
from benchmarks.workload import ask
from replay.fuzz.campaign import fuzz
from replay.fuzz.options import Options

_ROWS = 50_000


def look_up(topic: str, page: int) -> list[dict[str, object]]:
    return [{"id": row, "name": f"{topic} {row}", "price": row / 4, "page": page} for row in range(_ROWS)]


def _agent(client: anthropic.Anthropic) -> str:
    messages: list[dict[str, object]] = [{"role": "user", "content": "turns=2;"}]
    for _ in range(3):
        block = ask(client, messages).content[0]
        if block.type != "tool_use":
            return block.text
        rows = look_up(**block.input)
        result = {"type": "tool_result", "tool_use_id": block.id, "content": json.dumps(rows[:20])[:2_000]}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
    return "Sorry."


def _scenario(new_client: Callable[[], anthropic.Anthropic]) -> replay.Scenario:
    tools = [replay.tool(look_up, effect="read")]
    return replay.Scenario(name="rows", agent=lambda _: _agent(new_client()), input="Go.", tools=tools)


def _peaks_mb(folder: Path) -> tuple[float, list[tuple[int, float]]]:
    """After a clean run, and as the fuzz goes on."""
    os.chdir(folder)
    scenario = _scenario(lambda: anthropic.Anthropic(api_key="none"))
    scenario.run_sync()
    clean, peaks = peak_mb(), []
    report = fuzz(scenario, Options(progress=lambda progress: peaks.append((progress.runs, peak_mb()))))
    return clean, [*peaks, (report.runs, peak_mb())]


def rows(new_client: Callable[[], anthropic.Anthropic]) -> Iterator[Row]:
    _scenario(new_client).run_sync(mode="record")
    clean, peaks = in_fresh_process(_peaks_mb, Path.cwd())
    marks = [peaks[len(peaks) * part // 4 - 1] for part in (1, 2, 3, 4)]
    yield Row(
        f"Peak MB of a fuzz over a clean run's, with a result of {_ROWS:,} rows",
        peaks[-1][1] - clean,
        at_most=300,
        detail=", ".join(f"{peak - clean:.0f} after {runs} runs" for runs, peak in marks),
    )
