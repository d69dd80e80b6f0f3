"""Finds the tool calls that an agent makes again and again."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from replay.calls.results import as_json, is_empty, parse_text
from replay.trace.events import ToolCall

_COMPARED_CHARS = 200
_ALIKE = 0.7
_FILLERS = frozenset({"a", "an", "and", "for", "in", "of", "or", "the", "to", "with"})


@dataclass(frozen=True, slots=True)
class Repeat:
    name: str
    parameters: dict[str, Any]
    """Those of the first call."""
    count: int
    identical: bool
    """False: each call reworded the one before it, which had found nothing."""
    calls: tuple[ToolCall, ...] = field(repr=False, compare=False)


def repeats(calls: Sequence[ToolCall], max_repeats: int) -> list[Repeat]:
    keys = {call: (call.name, _canonical(call.parameters)) for call in calls}
    same: dict[tuple[str, str], list[ToolCall]] = {}
    for call in calls:
        same.setdefault(keys[call], []).append(call)
    groups = [(group, True) for group in same.values()]
    groups += [(chain, False) for chain in _rewordings(calls) if len({keys[call] for call in chain}) > 1]
    return [
        Repeat(group[0].name, group[0].parameters, len(group), identical, tuple(group))
        for group, identical in groups
        if len(group) > max_repeats
    ]


def _canonical(parameters: dict[str, Any]) -> str:
    return json.dumps(parse_text(as_json(parameters)), sort_keys=True, default=repr)


def _rewordings(calls: Sequence[ToolCall]) -> Iterator[list[ToolCall]]:
    chains: dict[str, list[ToolCall]] = {}
    for call in calls:
        chain = chains.setdefault(call.name, [])
        if chain and call.asked_by is not None and call.asked_by is chain[-1].asked_by:
            continue  # Asked for in one reply, so not in answer to the empty result.
        if chain and not (_found_nothing(chain[-1]) and (_alike(chain[-1], call) or _alike(chain[0], call))):
            yield chain
            chain = chains[call.name] = []
        chain.append(call)
    yield from chains.values()


def _found_nothing(call: ToolCall) -> bool:
    # A write that returns nothing has not failed to find anything.
    reads = call.effect in (None, "read")
    return reads and call._result_seen and call.error is None and not call.hung and is_empty(call.output)


def _alike(first: ToolCall, second: ToolCall) -> bool:
    ours, theirs = dict(_texts(first.parameters, ())), dict(_texts(second.parameters, ()))
    shared = ours.keys() & theirs.keys()
    return bool(shared) and all(_reworded(ours[path], theirs[path]) for path in shared)


def _texts(value: object, path: tuple[object, ...]) -> Iterator[tuple[tuple[object, ...], str]]:
    if isinstance(value, str):
        yield path, value[:_COMPARED_CHARS].casefold().strip()
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*path, key))
    elif isinstance(value, list | tuple):
        yield path, " ".join(item for item in value if isinstance(item, str))[:_COMPARED_CHARS].casefold()


def _reworded(first: str, second: str) -> bool:
    if first == second:
        return True
    if " " not in first + second and re.sub(r"\d+", "0", first) == re.sub(r"\d+", "0", second):
        return False  # Another id or another date is another question.
    words = [set(re.findall(r"\w{2,}", text)) - _FILLERS for text in (first, second)]
    shorter, longer = sorted((first, second), key=len)
    return (
        bool(words[0] & words[1])
        or (len(shorter) > 1 and shorter in longer)
        or SequenceMatcher(None, first, second).ratio() >= _ALIKE
    )
