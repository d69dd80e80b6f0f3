"""The pytest plugin's options and fixtures. Every pytest run loads this, so it imports next to nothing."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from replay import config as settings
from replay.errors import UsageError
from replay.pytest_plugin import adoption, collection, summary
from replay.pytest_plugin.stash import ENDED_EARLY, PHASE_ENDED, STARTED_S

if TYPE_CHECKING:
    from replay.trace import Trace

_MARKERS = (
    "replay(path=None, *, mode, tools, faults, reaction, ignore, redact, allow): record or replay this "
    "test's calls, as replay.use does. The `trace` fixture gives its trace.",
    "replay_run: the test that replays a collected scenario.",
    "replay_fuzz: the test that fuzzes a collected scenario.",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("replay_harness", "recording and replaying agents")
    group.addoption("--replay-mode", metavar="MODE", help="replay (the default), record or extend.")
    group.addoption(
        "--replay-allow-writes", action="store_true", help="Record write tools for real, with no warning."
    )
    group.addoption("--replay-examples", type=int, metavar="N", help="Combinations that each fuzz tries.")
    group.addoption("--replay-seed", type=int, metavar="N", help="The seed of each fuzz.")
    group.addoption("--replay-seconds", type=float, metavar="S", help="A budget of real time for each fuzz.")
    for name in summary.FORMATS:
        group.addoption(f"--replay-{name}", metavar="FILE", help=f"Write replay's {name} report.")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    with adoption.keys_for_collection(early_config, early_config.known_args_namespace.file_or_dir):
        return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.stash[STARTED_S] = time.time()
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    try:
        if mode := config.getoption("replay_mode"):
            settings.command_line_mode.append(mode)
            config.add_cleanup(_forget_mode)
            settings.resolve_mode(None)
        config.pluginmanager.register(summary.Summary(config), "replay_harness_summary")
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(collection.Collection(), "replay_harness_collection")


def _forget_mode() -> None:
    settings.command_line_mode.pop()


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    with adoption.keys_for_collection(session.config, session.config.args):
        return (yield)


def _is_marked(item: pytest.Item) -> bool:
    if collection.is_scenario(item):
        return False
    # A suite may have a `trace` fixture of its own.
    definitions = (
        item._fixtureinfo.name2fixturedefs.get("trace") if isinstance(item, pytest.Function) else None
    )
    wants_trace = bool(definitions and definitions[-1].func.__module__ == __name__)
    return wants_trace or item.get_closest_marker("replay") is not None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, object, None]:
    __tracebackhide__ = True
    # A fixture of a wider scope is set up before the test's run begins, and may build a client.
    needs_keys = _is_marked(item) or collection.is_scenario(item)
    if needs_keys:
        from replay.pytest_plugin.writes import warn_of_writes

        warn_of_writes(item)
    with adoption.keys_lent(item.config) if needs_keys else contextlib.nullcontext():
        yield from _phase(item, is_body=False)


@pytest.fixture(autouse=True)
def _replay_marker(request: pytest.FixtureRequest) -> Iterator[None]:
    """Set up before the test's other fixtures and torn down after them, so their calls are in the run too."""
    __tracebackhide__ = True
    if not _is_marked(request.node):
        yield
        return
    from replay.pytest_plugin.marked import running

    with running(request.node):
        yield


@pytest.fixture
def trace(request: pytest.FixtureRequest) -> Iterator[Trace]:
    """The trace of this test's run. With no `replay` marker, the run has the default options."""
    __tracebackhide__ = True
    from replay.pytest_plugin.marked import running

    with running(request.node) as run_trace:
        yield run_trace


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, None]:
    __tracebackhide__ = True
    yield from _phase(item, is_body=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, object, None]:
    __tracebackhide__ = True
    try:
        yield
    except BaseException as error:
        if not item.stash.get(ENDED_EARLY, False) or isinstance(error, KeyboardInterrupt):
            raise
        # The test has failed already, and stopping its run ended its fixtures' threads and tasks too.
        item.add_report_section(
            "teardown", "replay", f"After the run was stopped, a fixture raised {error!r}"
        )


def _phase(item: pytest.Item, *, is_body: bool) -> Generator[None, object, None]:
    __tracebackhide__ = True
    error = None
    try:
        yield
    except BaseException as raised:
        if PHASE_ENDED not in item.stash:
            raise
        error = raised
    if PHASE_ENDED in item.stash:
        # A unittest case raises nothing here: pytest keeps its failures on the item.
        if error is None and (kept := getattr(item, "_excinfo", None)):
            error = kept.pop(0).value
        item.stash[PHASE_ENDED](error, is_body)
