"""The run around a test that has the `replay` marker."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from replay.cassette import store
from replay.code import declared
from replay.config import file_stem, load_settings, resolve_mode
from replay.errors import Divergence, DivergenceError, ReplayError, UsageError, did_you_mean
from replay.inprocess import host
from replay.pytest_plugin.stash import ENDED_EARLY, PHASE_ENDED, STARTED_S, TRACES
from replay.scenario.use import entered, raise_verdict, use
from replay.trace import Trace

_OPTIONS = tuple(inspect.signature(use).parameters)


class Marked:
    """The run lasts until the test's fixtures are torn down, but is judged when its body ends."""

    def __init__(self, item: pytest.Item) -> None:
        __tracebackhide__ = True
        declared.agent(getattr(item, "function", None), has_tools=True)
        self._use = use(**_keeping_earlier_tests(options_of(item), item.config))
        self._item = item
        self.trace = self._use.__enter__()
        self._run, self._listed, self._drawn = entered(self._use)
        self._error: BaseException | None = _NotRun()
        self._failed = False
        self._guard: ExitStack | None = None

    def phase_ended(self, error: BaseException | None, is_body: bool) -> None:
        """Raises what the test should fail with: a divergence fails the test itself, and not its teardown."""
        __tracebackhide__ = True
        try:
            if is_body or self._run.engine.halted:
                raise_verdict(self._run.summary(), error, self._drawn or not is_body)
            if is_body and error is None:
                self._require_calls()
        except (Divergence, ReplayError) as verdict:
            error = verdict
        if is_body:
            self._error = error
        if error is not None:
            self._failed = True
            if self._run.engine.halted:
                self._end_early()
            raise error

    def _require_calls(self) -> None:
        __tracebackhide__ = True
        setup = self._run.setup
        recorded = setup.recording.clean_http or setup.recording.clean_tools
        if not setup.policy.live and recorded and not self.trace.events:
            raise DivergenceError(
                f"The test made none of the calls in {setup.path}, so nothing was tested.\n"
                "If a cache or a mock answers for the model, take it out. If the test needs no "
                "recording now, delete the marker and the cassette."
            )

    def _end_early(self) -> None:
        """A run that is stopped would stop pytest's own code too. A fresh one keeps the teardown offline."""
        with suppress(Divergence, ReplayError):
            self._exit()
        self._item.stash[ENDED_EARLY] = True
        self._guard = ExitStack()
        if not self._run.policy.live:
            setup = replace(self._run.setup, faults=())
            self._guard.enter_context(host.running(setup, self._listed))

    def close(self) -> None:
        __tracebackhide__ = True
        if self._guard is not None:
            self._guard.close()
        elif self._failed:
            with suppress(ReplayError):
                self._exit()
        else:
            self._exit()

    def _exit(self) -> None:
        __tracebackhide__ = True
        error = self._error
        self._use.__exit__(type(error) if error else None, error, error.__traceback__ if error else None)


class _NotRun(BaseException):
    """A fixture failed or skipped the test, so what was recorded is no whole run."""


@contextmanager
def running(item: pytest.Item) -> Iterator[Trace]:
    __tracebackhide__ = True
    if PHASE_ENDED in item.stash:
        yield item.stash[TRACES][-1]
        return
    try:
        marked = Marked(item)
    except ReplayError as error:
        raise pytest.fail.Exception(f"{type(error).__name__}: {error}", pytrace=False) from None
    item.stash[PHASE_ENDED] = marked.phase_ended
    item.stash.setdefault(TRACES, []).append(marked.trace)
    try:
        yield marked.trace
    finally:
        del item.stash[PHASE_ENDED]
        marked.close()


def _keeping_earlier_tests(options: dict[str, Any], config: pytest.Config) -> dict[str, Any]:
    """Of tests that share a cassette, the first records it afresh, in any process, and the rest add to it."""
    path = options["path"]
    again = resolve_mode(options.get("mode")) == "record" and isinstance(path, Path) and path.is_file()
    if again and store.load(path).recorded_at_s >= config.stash[STARTED_S]:
        return {**options, "mode": "extend"}
    return options


def options_of(item: pytest.Item) -> dict[str, Any]:
    """A test's own marker adds to its class's and its module's."""
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("replay"))):
        if marker.args[1:] or (marker.args and "path" in marker.kwargs):
            raise UsageError("The replay marker takes one path, then keywords such as tools=[search].")
        for name in marker.kwargs:
            if name not in _OPTIONS:
                raise UsageError(
                    f"The replay marker has no option {name!r}.{did_you_mean(name, _OPTIONS)} "
                    f"Options: {', '.join(_OPTIONS)}."
                )
        options.update({"path": marker.args[0]} if marker.args else {}, **marker.kwargs)
    path = options.get("path")
    if path is None:
        options["path"] = default_cassette(item)
    elif isinstance(path, str | os.PathLike) and os.fspath(path):
        rooted = load_settings(item.path.parent).root / path
        options["path"] = Path(path) if os.path.exists(path) and not rooted.exists() else rooted
    return options


def default_cassette(item: pytest.Item) -> Path:
    """`cassettes/<the test file's path>/<test>.cassette`, wherever pytest is started from."""
    settings = load_settings(item.path.parent)
    file = item.path.with_suffix("")
    parts = file.relative_to(settings.root).parts if file.is_relative_to(settings.root) else (file.name,)
    name = ".".join(node.name for node in item.listchain() if isinstance(node, pytest.Class) or node is item)
    parameters = item.name.partition("[")[2]
    if parameters != parameters.lower():
        # On macOS and Windows, test[a] and test[A] would be one file.
        name += "-" + hashlib.sha256(parameters.encode(errors="surrogatepass")).hexdigest()[:6]
    return settings.root.joinpath(settings.cassettes, *map(file_stem, parts), f"{file_stem(name)}.cassette")
