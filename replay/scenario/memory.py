"""Keeps one run's conversation out of the next, where we are the ones who run an agent object twice."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

from replay.scenario.importing import is_users

_DEPTH = 4


@contextmanager
def forgotten(agent: object) -> Iterator[None]:
    """Puts back the attributes of the user's own objects, and a module's list of messages."""
    owner = agent.__self__ if isinstance(agent, MethodType) else agent
    saved = [(held, held.copy()) for held in _containers(owner, _DEPTH, set())]
    names = agent.__globals__ if isinstance(agent, FunctionType) else {}
    lists = [(held, held.copy()) for held in list(names.values()) if type(held) is list]
    try:
        yield
    finally:
        histories = [(held, copy) for held, copy in lists if any(map(_is_message, held[len(copy) :]))]
        for held, copy in (*saved, *histories):
            if len(held) != len(copy) or any(
                a is not b for a, b in zip(_parts(held), _parts(copy), strict=True)
            ):
                held.clear()
                (held.extend if isinstance(held, list | deque) else held.update)(copy)


def _is_message(item: object) -> bool:
    return type(item) is dict and "role" in item


def _parts(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _containers(value: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    if type(value) not in (list, dict, set, deque):
        file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
        value = getattr(value, "__dict__", None) if file and is_users(file) else None
        if type(value) is not dict:
            return
    if id(value) not in seen:
        seen.add(id(value))
        yield value
        for item in list(value.values()) if depth and type(value) is dict else ():
            yield from _containers(item, depth - 1, seen)
