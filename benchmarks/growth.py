"""Whether costs grow faster than the content: ten times the turns, the branches and the runs."""

from __future__ import annotations

import gc
import json
import threading
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import anthropic
import httpx2

import replay
from benchmarks.fuzzing import scenario_of
from benchmarks.measure import Row, interleaved
from benchmarks.workload import SCHEMAS, SYSTEM, look_up, prose, scripted_reply
from replay.calls import HttpRequest
from replay.cassette import store
from replay.cassette.entries import Branch, HttpEntry
from replay.cassette.requests import body_of
from replay.cassette.sharing import Pool
from replay.fuzz.campaign import fuzz
from replay.fuzz.options import Options, Progress

_LINEAR = 1.25
"""Cost per item at the large size over that at the small one. One is linear; the rest is room for noise."""


def rows(new_client: Callable[[], anthropic.Anthropic]) -> Iterator[Row]:
    yield from _per_item("turns", {turns: _record_turns(turns) for turns in (200, 2_000)})
    yield from _per_item("branches", {count: _with_branches(count) for count in (100, 1_000)})
    yield from _runs(new_client)


def _record_turns(turns: int) -> Path:
    """Without the SDK, which would take minutes to write so long a history again and again."""
    path, replies = Path(f"long-{turns}.cassette"), (scripted_reply(turn + 1, turns) for turn in range(turns))
    client = httpx2.Client(
        transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=next(replies)))
    )
    compact = partial(json.dumps, separators=(",", ":"))
    head = compact({"model": "scripted", "max_tokens": 1024, "system": SYSTEM, "tools": SCHEMAS})[:-1]
    body = bytearray(f'{head},"messages":[{{"role":"user","content":"Go."}}'.encode())
    with replay.use(path, mode="record", tools=[look_up]):
        for _ in range(turns):
            call = client.post("http://127.0.0.1/v1/messages", content=b"%b]}" % body).json()["content"][0]
            if call["type"] == "tool_use":
                result = {
                    "type": "tool_result",
                    "tool_use_id": call["id"],
                    "content": look_up(**call["input"]),
                }
                for role, block in (("assistant", call), ("user", result)):
                    body += b"," + compact({"role": role, "content": [block]}).encode()
    return path


def _with_branches(count: int) -> Path:
    """Each branch is a request whose last tool result is its own, and a reply to it."""
    cassette, pool = store.load(_record_turns(10)), Pool()
    last = next(entry for entry in reversed(cassette.entries) if isinstance(entry, HttpEntry))
    branches = []
    for number in range(count):
        sent = body_of(last.request).replace(prose(9, 2_000).encode(), prose(10_000 + number, 2_000).encode())
        request = pool.store(HttpRequest("POST", last.request.url, body=sent), exact=True)
        branches.append(Branch((f"error:look_up#9,times={number + 1}",), (replace(last, request=request),)))
    store.save(path := Path(f"branches-{count}.cassette"), replace(cassette, branches=tuple(branches)))
    return path


def _open(path: Path) -> None:
    with replay.use(path):
        pass


def _opened_bytes(path: Path) -> int:
    tracemalloc.start()
    _open(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _per_item(what: str, paths: dict[int, Path]) -> Iterator[Row]:
    few, many = paths
    load_s = interleaved({str(count): partial(_open, path) for count, path in paths.items()}, 9)
    for cost, unit, values in (
        ("size", "KB", [path.stat().st_size / 1e3 for path in paths.values()]),
        ("load", "ms", [seconds * 1e3 for seconds in load_s.values()]),
        ("memory", "MB", [_opened_bytes(path) / 1e6 for path in paths.values()]),
    ):
        yield Row(
            f"{many:,} {what} against {few}, {cost} for each",
            values[1] / many / (values[0] / few),
            at_most=_LINEAR,
            detail=f"{values[1]:,.1f} {unit} against {values[0]:,.1f}",
        )


class _Enough(KeyboardInterrupt):
    pass


def _runs(new_client: Callable[[], anthropic.Anthropic]) -> Iterator[Row]:
    scenario = scenario_of(new_client, 4)
    scenario.run_sync(mode="record")
    seen: list[tuple[int, int, int]] = []
    marks = [1_000, 10_000]

    def look(progress: Progress) -> None:
        if progress.runs >= marks[len(seen)]:
            gc.collect()
            seen.append((progress.runs, tracemalloc.get_traced_memory()[0], threading.active_count()))
            if len(seen) == len(marks):
                raise _Enough

    tracemalloc.start()
    fuzz(scenario, Options(seconds=3_600, progress=look))
    tracemalloc.stop()
    (few, few_bytes, few_threads), (many, many_bytes, many_threads) = seen
    kept_kb = (many_bytes - few_bytes) / (many - few) / 1e3
    yield Row(
        "From 1,000 fuzz runs to 10,000, KB kept for each", kept_kb, at_most=2, detail="its row in the report"
    )
    yield Row("… threads gained", many_threads - few_threads, at_most=0)
