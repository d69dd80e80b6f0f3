"""For `replay prune`: notes each file that a pytest run opens, and each reason why it may have missed one.

It is loaded by name, with `-p`. Lines are appended as they happen, so xdist's workers share the list.
"""

from __future__ import annotations

import json
import os
import sys
from types import ModuleType
from typing import Any

import pytest

VARIABLE = "REPLAY_OPENED"

_seen: set[str] = set()
_log: list[int] = []


def _note(kind: str, text: str) -> None:
    os.write(_log[0], json.dumps([kind, text]).encode() + b"\n")


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(args[0], str | bytes | os.PathLike):
        name = os.fsdecode(args[0])
        if name.lower().endswith((".cassette", ".jsonl")) and (path := os.path.realpath(name)) not in _seen:
            _seen.add(path)
            _note("opened", path)


if file := os.environ.get(VARIABLE):
    _log.append(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT))
    sys.addaudithook(_audit)


def pytest_deselected(items: list[pytest.Item]) -> None:
    for item in items:
        if not item.get_closest_marker("replay_fuzz"):
            _note("doubt", f"{item.nodeid} was deselected")


def pytest_itemcollected(item: pytest.Item) -> None:
    if (path := os.path.realpath(item.path)) not in _seen:
        _seen.add(path)
        _note("collected", path)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # A scenario's fuzz opens nothing that its run does not.
    items[:] = [item for item in items if not item.get_closest_marker("replay_fuzz")]


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        _note("doubt", f"{report.nodeid} was not collected")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if not report.passed:
        _note("doubt", f"{report.nodeid} {'failed' if report.failed else 'was skipped'}")


def pytest_sessionfinish() -> None:
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and isinstance(file := vars(module).get("__file__"), str):
            _note("imported", os.path.realpath(file))
