"""Runs Hypothesis with every setting given, so that no profile or database changes what it draws."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky, HypothesisException
from hypothesis.strategies import SearchStrategy, none

from replay.errors import UsageError
from replay.inprocess.patcher import Patches

T = TypeVar("T")

_constants: dict[object, object] = {}


class _Found(Exception):
    pass


class _Escape(BaseException):
    """Carries an error of the harness out, past Hypothesis, which would try to shrink it."""


def explore(strategy: SearchStrategy[T], visit: Callable[[T], bool], *, seed: int, examples: int) -> None:
    """Visits drawn values. Once a visit returns True, only simpler values are drawn."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(Phase.generate, Phase.shrink),
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
        backend="hypothesis",
    )
    @hypothesis.given(strategy)
    def test(value: T) -> None:
        try:
            found = visit(value)
        except BaseException as error:
            raise _Escape(error) from None
        if found:
            raise _Found

    with _own_random(), _no_local_constants(), suppress(_Found, Flaky):
        try:
            test()
        except _Escape as escape:
            raise escape.args[0] from None
        except Flaky:
            raise
        except HypothesisException as error:
            raise UsageError(f"No value can be drawn from the scenario's input strategy: {error}") from None


def start() -> None:
    """Has Hypothesis do what it does once in a thread."""
    explore(none(), bool, seed=0, examples=1)


def simplest(strategy: SearchStrategy[T]) -> T:
    seen: list[T] = []

    def visit(value: T) -> bool:
        seen.append(value)
        return True

    explore(strategy, visit, seed=0, examples=100)
    return seen[-1]


@contextmanager
def _own_random() -> Iterator[None]:
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


@contextmanager
def _no_local_constants() -> Iterator[None]:
    """Hypothesis also draws literals from the modules that are loaded, which differ with how work is split.

    It has no setting for that. Where these names are gone, a seed is only less sure to repeat.
    """
    patches, providers = Patches(), sys.modules.get("hypothesis.internal.conjecture.providers")
    if all(hasattr(providers, name) for name in ("Constants", "_get_local_constants", "CONSTANTS_CACHE")):
        patches.set(providers, "_get_local_constants", vars(providers)["Constants"])
        patches.set(providers, "CONSTANTS_CACHE", _constants)
    try:
        yield
    finally:
        patches.undo()
