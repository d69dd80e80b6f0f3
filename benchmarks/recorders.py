"""Replay, size, load and recording, beside the peers in their fastest set-ups that compare bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import anthropic
import cassetter
import vcr

import replay
from benchmarks.measure import Row, in_fresh_process, interleaved, peak_mb
from benchmarks.workload import BareMock, look_up, plain_agent

TOOLS = [replay.tool(look_up, effect="read")]
_ROUNDS = {4: 200, 50: 15, 200: 3}
_PEERS = ("vcrpy", "cassetter")
_FILES = {"replay": "{}.cassette", "vcrpy": "{}.json", "cassetter": "{}.toml"}

_VCR = vcr.VCR(serializer="json")
_VCR.register_matcher("bytes", lambda one, other: one.body == other.body)


def _path(recorder: str, turns: int) -> Path:
    return Path(_FILES[recorder].format(turns)).absolute()


def _opened(recorder: str, turns: int, *, record: bool = False) -> AbstractContextManager[object]:
    path, mode = _path(recorder, turns), "once" if record else "none"
    if recorder == "vcrpy":
        return _VCR.use_cassette(str(path), record_mode=mode, match_on=["method", "uri", "bytes"])
    if recorder == "cassetter":
        return cassetter.use_cassette(path, record_mode=mode, match_on=["method", "uri", "body"])
    return replay.use(path, mode="record" if record else "replay", tools=TOOLS)


def _run(
    recorder: str, client: anthropic.Anthropic, turns: int, *, record: bool = False, reordered: bool = False
) -> None:
    if record:
        _path(recorder, turns).unlink(missing_ok=True)
    with _opened(recorder, turns, record=record):
        assert plain_agent(client, turns, reordered=reordered) == "That is all."


def _load(recorder: str, turns: int) -> None:
    with _opened(recorder, turns):
        pass


def _memory_mb(recorder: str, url: str, turns: int) -> float:
    """How far opening and replaying raises the peak, after a short replay has loaded all the code."""
    client = anthropic.Anthropic(base_url=url, api_key="none")
    _run(recorder, client, 4)
    before_mb = peak_mb()
    _run(recorder, client, turns)
    return peak_mb() - before_mb


def rows(new_client: Callable[[], anthropic.Anthropic]) -> Iterator[Row]:
    client = new_client()
    for turns, rounds in _ROUNDS.items():
        for recorder in _FILES:
            _run(recorder, client, turns, record=True)
        works = {recorder: partial(_run, recorder, client, turns) for recorder in _FILES}
        works["reordered"] = partial(_run, "replay", client, turns, reordered=True)
        works["floor"] = partial(plain_agent, BareMock(turns).client, turns)
        took = interleaved(works, rounds)
        floor, ours, short = took["floor"], took["replay"], turns < 50
        yield Row(
            f"Open and replay {turns} turns, times the floor",
            ours / floor,
            at_most=1.5 if short else 1.25,
            detail=f"floor {floor * 1e3:.3g} ms; " + ", ".join(f"{p} {took[p] / floor:.2f}" for p in _PEERS),
        )
        for peer, least in zip(_PEERS, (1.4, 2), strict=True):
            yield Row(f"… times faster than {peer}", took[peer] / ours, at_least=None if short else least)
        yield Row("… with other bytes and the same meaning", took["reordered"] / floor, at_most=1.6)

    for turns, least in ((50, 50), (200, 200)):
        kb = {recorder: _path(recorder, turns).stat().st_size / 1e3 for recorder in _FILES}
        yield _against_peers(f"File at {turns} turns, times smaller than the best peer", kb, "KB", least)
    took = interleaved({recorder: partial(_load, recorder, 200) for recorder in _FILES}, 5)
    ms = {recorder: seconds * 1e3 for recorder, seconds in took.items()}
    yield _against_peers("Load at 200 turns, times faster than the best peer", ms, "ms", 50)
    mb = {recorder: in_fresh_process(_memory_mb, recorder, str(client.base_url), 200) for recorder in _FILES}
    yield _against_peers("Memory at 200 turns, times less than the best peer", mb, "MB", 10)

    for turns, rounds in _ROUNDS.items():
        works = {
            "none": partial(plain_agent, client, turns),
            "replay": partial(_run, "replay", client, turns, record=True),
        }
        took = interleaved(works, rounds)
        added_ms = (took["replay"] - took["none"]) / turns * 1e3
        work = f"Record {turns} turns, times no recorder"
        yield Row(work, took["replay"] / took["none"], at_most=1.5, detail=f"adds {added_ms:.1f} ms a turn")


def _against_peers(work: str, costs: dict[str, float], unit: str, least: float) -> Row:
    detail = ", ".join(f"{recorder} {cost:,.1f} {unit}" for recorder, cost in costs.items())
    return Row(work, min(costs[peer] for peer in _PEERS) / costs["replay"], at_least=least, detail=detail)
