"""A scenario's cassettes: one for each take, and none that another scenario would overwrite."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from itertools import count, takewhile
from pathlib import Path

from replay.errors import UsageError
from replay.scenario.spec import NO_INPUT, Spec, cassette_path, draws_input

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_claims: dict[Path, tuple[str, str]] = {}


def take_path(cassette: Path, take: int) -> Path:
    """The first take is the scenario's own cassette."""
    return cassette if take == 1 else cassette.with_name(f"{cassette.stem}.take{take}{cassette.suffix}")


def takes_on_disk(cassette: Path) -> list[Path]:
    later = takewhile(Path.exists, (take_path(cassette, take) for take in count(2)))
    return [cassette, *later]


def check_distinct(specs: Iterable[Spec]) -> None:
    """Scenarios may share a cassette on purpose: by naming it, for one and the same conversation."""
    owners: dict[str, Spec] = {}
    for spec in specs:
        path = cassette_path(spec)
        first = owners.setdefault(str(path.resolve()).casefold(), spec)
        named = spec.cassette is not None or first.cassette is not None
        same = conversation_of(first) == conversation_of(spec) or draws_input(first) or draws_input(spec)
        if first is not spec and not (named and same):
            raise _shared(path, _label(first), _label(spec))


def claim(spec: Spec, path: Path) -> None:
    """The same, for scenarios that are made inside tests and so are met one at a time."""
    if spec.cassette is not None or draws_input(spec):
        return
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    mine = _label(spec) + (f" in {test}" if test else ""), conversation_of(spec)
    first = _claims.get(path, mine)
    if first[0] != mine[0] and first[1] != mine[1]:
        raise _shared(path, first[0], mine[0])
    _claims[path] = mine


def conversation_of(spec: Spec) -> str:
    given = spec.turns or spec.input
    return spec.description if given is NO_INPUT else _ADDRESS.sub("", repr(given))


def _label(spec: Spec) -> str:
    return f"{spec.name!r} ({spec._written_at})" if spec._written_at else repr(spec.name)


def _shared(path: Path, first: str, second: str) -> UsageError:
    return UsageError(
        f"Two scenarios share the cassette {path}, so each would overwrite the other: {first} and {second}. "
        "Give one another name=, or its own cassette=."
    )
