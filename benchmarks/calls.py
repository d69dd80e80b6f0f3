"""Whether ten times the calls cost ten times as much, to record and to replay. No model takes part."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx2

import replay
from benchmarks.measure import Row, interleaved

_CLIENT = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={"left": 4})))


def look_up(page: int) -> dict[str, int]:
    return {"page": page}


async def look_up_later(page: int) -> dict[str, int]:
    await asyncio.sleep(0.001)
    return {"page": page}


def _tools(count: int) -> None:
    for page in range(count):
        look_up(page)


def _one_tool_call(count: int) -> None:
    for _ in range(count):
        look_up(1)


def _tools_at_once(count: int) -> None:
    async def all_of_them() -> None:
        await asyncio.gather(*map(look_up_later, range(count)))

    asyncio.run(all_of_them())


def _requests(target: str, count: int) -> None:
    for page in range(count):
        _CLIENT.get(f"http://127.0.0.1/{target.format(page)}")


_KEY = "api_key=Zk3vQ9x7LmB2nT5wYc8RdH4s"
WORK: dict[str, tuple[Callable[[int], None], int]] = {
    "tool calls": (_tools, 300),
    "equal tool calls": (_one_tool_call, 300),
    "parallel tool calls": (_tools_at_once, 300),
    "GETs": (partial(_requests, "stock?page={}"), 300),
    "equal GETs": (partial(_requests, "stock"), 300),
    "GETs with `?api_key=`": (partial(_requests, f"stock?{_KEY}&page={{}}"), 300),
    "equal GETs with `?api_key=`": (partial(_requests, f"stock?{_KEY}"), 300),
}


def run(work: Callable[[int], None], count: int, *, record: bool) -> None:
    path = Path(f"calls-{count}.cassette")
    if record:
        path.unlink(missing_ok=True)
    with replay.use(path, mode="record" if record else "replay", tools=[look_up, look_up_later]):
        work(count)


def rows(_new_client: object) -> Iterator[Row]:
    for what, (work, few) in WORK.items():
        for verb in ("Record", "Replay"):
            runs = {str(n): partial(run, work, n, record=verb == "Record") for n in (few, 10 * few)}
            few_s, many_s = interleaved(runs, 5).values()
            detail = f"{many_s * 1e3:,.0f} ms against {few_s * 1e3:,.0f}"
            yield Row(f"{verb} {10 * few:,} {what} against {few}", many_s / few_s, at_most=12, detail=detail)
