"""How a call's parameters or output differ from what a test expects."""

from __future__ import annotations

import datetime
import enum
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from replay.calls.results import as_text, error_text, fields_of, parse_text
from replay.errors import UsageError, did_you_mean

Show = Callable[[object], str]


def differences(expected: object, actual: object, path: str, show: Show) -> Iterator[str]:
    """A dict names only the keys that matter, at any depth. A list names every item, in order."""
    if isinstance(expected, Mapping | list | tuple) and isinstance(actual, str):
        actual = parse_text(actual)
    if isinstance(expected, Mapping) and (fields := fields_of(actual)) is not None:
        for key, wanted in expected.items():
            if key in fields:
                yield from differences(wanted, fields[key], f"{path}.{key}", show)
            else:
                yield f"{path}.{key} is missing.{did_you_mean(str(key), map(str, fields))}"
    elif isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        if len(expected) != len(actual):
            yield f"{path} has {len(actual)} items, expected {len(expected)}: {show(actual)}"
            return
        for index, (wanted, item) in enumerate(zip(expected, actual, strict=True)):
            yield from differences(wanted, item, f"{path}[{index}]", show)
    elif wish := _unmet(expected, actual, show):
        yield f"{path} is {show(actual)}, {wish}"


def schema_violations(arguments: object, schema: dict[str, Any], pinned: object) -> list[str]:
    """What the schema says against the arguments, leaving out the values that `pinned` spells out."""
    import jsonschema
    import referencing
    import referencing.exceptions
    import referencing.jsonschema

    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    # A reference to another document is never fetched: it allows anything.
    anything = referencing.jsonschema.DRAFT202012.create_resource(True)
    registry: Any = referencing.Registry(retrieve=lambda _uri: anything)  # type: ignore[call-arg]
    found = []
    try:
        kind.check_schema(schema)
        for error in kind(schema, registry=registry).iter_errors(arguments):  # type: ignore[arg-type]
            if not _is_pinned(pinned, error.absolute_path):
                found.append(f"parameters{error.json_path[1:]} breaks the tool's schema: {error.message}")
    except (jsonschema.SchemaError, referencing.exceptions.Unresolvable, RecursionError):
        pass  # A schema that can't be read says nothing against the call.
    return found


def _is_pinned(pinned: Any, path: Sequence[str | int]) -> bool:
    for key in path:
        if not isinstance(pinned, Mapping | list | tuple):
            break
        if isinstance(pinned, Mapping) and key not in pinned:
            return False
        try:
            pinned = pinned[key]  # type: ignore[index]
        except (IndexError, TypeError):
            return False
    return bool(path) and not isinstance(pinned, Mapping) and not callable(pinned) and not _is_pattern(pinned)


def _is_pattern(value: object) -> bool:
    return isinstance(value, re.Pattern)


def _unmet(expected: Any, actual: object, show: Show) -> str:
    """The end of a sentence that says what was expected; empty if `actual` is that."""
    if _is_pattern(expected):
        found = actual is not None and expected.search(as_text(_spelled(actual)))
        return "" if found else f"which does not match the pattern {expected.pattern!r}"
    if isinstance(expected, type):
        fits = isinstance(actual, expected) and not (expected is int and isinstance(actual, bool))
        return "" if fits else f"expected a value of type {expected.__name__}"
    if callable(expected):
        return _rejected(expected, actual)
    return (
        "" if _equal(expected, actual) or _equal(expected, _spelled(actual)) else f"expected {show(expected)}"
    )


def _rejected(predicate: Callable[[object], object], actual: object) -> str:
    name = getattr(predicate, "__name__", "<lambda>")
    name = "the predicate" if name == "<lambda>" else name
    try:
        accepted = predicate(actual)
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        # These come of a value of another shape. Any other is a bug in the predicate, and is left to show.
        return f"on which {name} raised {error_text(error)}"
    if inspect.iscoroutine(accepted):
        accepted.close()
        raise UsageError(f"{name} is async, so it would accept anything. Give an ordinary function.")
    return "" if accepted else f"which {name} rejects"


def _equal(expected: object, actual: object) -> bool:
    numbers = isinstance(expected, int | float) and isinstance(actual, int | float)
    if numbers and isinstance(expected, bool) != isinstance(actual, bool):
        return False
    try:
        return bool(expected == actual)
    except (TypeError, ValueError):  # an array has no single truth
        return False


def _spelled(value: object) -> object:
    """As the model wrote it, before a framework converted it."""
    if isinstance(value, enum.Enum):
        return value.value
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value
