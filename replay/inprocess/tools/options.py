"""Checks the options of `replay.tool` and `replay.approval`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, get_args

from replay.calls import HTTP, MODEL, Effect
from replay.calls.tools import PROMISES
from replay.errors import UsageError, did_you_mean

TOOL_OPTIONS = (*PROMISES, "name", "ignore_args")
APPROVAL_OPTIONS = ("name", "raises", "timeout_s", "ignore_args")


def checked_options(caller: str, given: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    """Those that were given, each in one spelling."""
    for key in given:
        if key not in known and (given[key] is not None or key not in TOOL_OPTIONS):
            raise UsageError(
                f"{caller} has no option {key!r}.{did_you_mean(key, known)} Options: {', '.join(known)}."
            )
    return {key: _CHECKS[key](value) for key, value in given.items() if value is not None}


def checked_name(name: Any) -> Any:
    if callable(name):
        return name
    if not isinstance(name, str) or not name.strip() or "#" in name:
        raise UsageError(
            f"name is {name!r}. Give the model's name for the tool, which has no '#', "
            "or for a dispatcher a function of its arguments."
        )
    if name in (MODEL, HTTP) or name.startswith("mcp:"):
        raise UsageError(
            f"A tool can't be named {name!r}: in sites, {MODEL!r}, {HTTP!r} and names that start with 'mcp:' "
            "mean other calls. Give it another name with replay.tool(function, name=...)."
        )
    return name


def _effect(effect: Any) -> Any:
    effects = get_args(Effect)
    if effect not in effects:
        raise UsageError(
            f"There is no effect {effect!r}.{did_you_mean(str(effect), effects)} "
            f"Effects: {', '.join(effects)}."
        )
    return effect


def _raises(raises: Any) -> tuple[type[BaseException], ...]:
    classes = tuple(raises) if isinstance(raises, list | tuple | set | frozenset) else (raises,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise UsageError(
            f"raises is {raises!r}. Give exception classes, such as raises=(KeyError, TimeoutError), "
            "or raises=() for a tool that reports failures as values."
        )
    return classes


def _timeout_s(seconds: Any) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise UsageError(
            f"timeout_s is {seconds!r}. Give the tool's own limit, as a number of seconds above 0."
        )
    return seconds


def _max_chars(chars: Any) -> int:
    if type(chars) is not int or chars < 1:
        raise UsageError(f"max_chars is {chars!r}. Give the tool's own limit, as a whole number from 1.")
    return chars


def _flag(option: str, given: Any) -> bool:
    if not isinstance(given, bool):
        raise UsageError(f"{option} is {given!r}. Give True or False.")
    return given


def _idempotent(given: Any) -> bool | str:
    if not isinstance(given, bool | str) or given == "":
        raise UsageError(
            f"idempotent is {given!r}. Give True if a repeat is harmless, or the name of the argument that "
            "holds the idempotency key."
        )
    return given


def _ignore_args(names: Any) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(
            f"ignore_args is {names!r}. Give parameters' names, such as ignore_args=['request_id']."
        )
    return listed


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "effect": _effect,
    "name": checked_name,
    "raises": _raises,
    "timeout_s": _timeout_s,
    "max_chars": _max_chars,
    "fixed_shape": partial(_flag, "fixed_shape"),
    "may_skip": partial(_flag, "may_skip"),
    "idempotent": _idempotent,
    "ignore_args": _ignore_args,
}
