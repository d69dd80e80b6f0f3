"""`replay.use`: a run around any block of code."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple

from replay import standin
from replay.code import declared
from replay.config import announce, load_settings, resolve_mode
from replay.engine import Setup, Summary
from replay.engine.allow import Allow
from replay.errors import DivergenceError, LimitError, ReplayError, UsageError
from replay.faults import Fault
from replay.inprocess.host import running
from replay.inprocess.run import LocalRun
from replay.inprocess.tools.declare import Listed, resolve
from replay.matching.ignore import Ignore
from replay.scenario import ending
from replay.scenario.recorder import Recorder, dead_recording, open_recording
from replay.scenario.spec import as_faults, as_tools, as_tuple, how_to_record
from replay.trace import Trace

Patterns = Iterable[str | re.Pattern[str]]


class use:
    """Record the calls made in a `with` block, or replay them. The block gets the run's trace.

    Args:
        path: The cassette. Another recorder's is opened read-only.
        mode: `"replay"`, `"record"` or `"extend"`. By default `--replay-mode`, then `REPLAY_MODE`,
            then `"replay"`.
        tools: The functions to record and replay. Any other tool runs for real.
        faults: What goes wrong, from `replay.faults`. Only in replay.
        reaction: What the stand-in does after a fault: `"give_up"`, `"follow"`, `"retry"` or `"rephrase"`.
        ignore: Paths or patterns that name volatile parts of requests.
        redact: More secrets, as text or compiled patterns.
        allow: Hosts that pass untouched.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        mode: str | None = None,
        tools: Iterable[object] = (),
        faults: Iterable[Fault | str] = (),
        reaction: str = "give_up",
        ignore: Patterns = (),
        redact: Patterns = (),
        allow: Iterable[str] = (),
    ) -> None:
        __tracebackhide__ = True
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise UsageError(f"The cassette's path is {path!r}; give one such as 'cassettes/lamp.cassette'.")
        settings = load_settings()
        self._path = Path(path).absolute()
        if not self._path.exists() and (settings.root / path).exists():
            self._path = settings.root / path
        self._mode = resolve_mode(mode)
        self._record_command = how_to_record(mode is not None)
        self._faults = as_faults(faults, self._mode)
        self._drawn = getattr(faults, "drawn", False)
        self._reaction = standin.check_reaction(reaction)
        self._listed = resolve(as_tools(tools))
        declared.writer(sys._getframe(1))
        declared.project(settings.root)
        declared.functions(item.located.function for item in self._listed if item.located)
        self._ignore = Ignore.of((*settings.ignore, *as_tuple(ignore, "ignore")))
        self._redact = (*settings.redact, *as_tuple(redact, "redact"))
        self._allow = Allow.of((*settings.allow, *as_tuple(allow, "allow")))
        self._limits = settings.limits
        self._stack = ExitStack()

    def __enter__(self) -> Trace:
        __tracebackhide__ = True
        try:
            return self._stack.enter_context(self._run())
        except ReplayError as ours:
            raise ours.with_traceback(None) from None

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        try:
            self._stack.__exit__(kind, error, traceback)
        except ReplayError as ours:
            if ours is error:
                raise
            # The message says it all, and the frames are contextlib's and ours.
            raise ours.with_traceback(None) from ours.__cause__

    async def __aenter__(self) -> Trace:
        __tracebackhide__ = True
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        self.__exit__(kind, error, traceback)

    @contextmanager
    def _run(self) -> Iterator[Trace]:
        __tracebackhide__ = True
        with ExitStack() as stack:
            recorder = (
                None if self._mode == "replay" else stack.enter_context(Recorder(self._path, self._mode))
            )
            source: dict[str, Any] = (
                recorder.options
                if recorder
                else {"recording": open_recording(self._path, self._record_command)}
            )
            setup = Setup(
                path=self._path,
                faults=self._faults,
                reaction=self._reaction,
                ignore=self._ignore,
                redact=self._redact,
                allow=self._allow,
                limits=self._limits,
                record_command=self._record_command,
                **source,
            )
            error: BaseException | None = None
            with running(setup, self._listed) as run:
                self._current = run
                try:
                    yield run.trace
                except BaseException as raised:
                    error = raised
            summary = run.summary()
            notes = recorder.finish(summary, error) if recorder else []
        announce(run.trace)
        if recorder and recorder.dead and isinstance(error, Exception | None):
            raise dead_recording(run.trace, self._path) from error
        _conclude(summary, error, notes, self._drawn)


class Entered(NamedTuple):
    run: LocalRun
    listed: tuple[Listed, ...]
    drawn: bool
    """Its faults came from a strategy, so some may never fire."""


def entered(block: use) -> Entered:
    """For a front end that keeps the block open itself."""
    return Entered(block._current, block._listed, block._drawn)


def raise_verdict(run: Summary, error: BaseException | None, drawn: bool = False) -> None:
    """What the harness has against the run, whatever the block made of it."""
    __tracebackhide__ = True
    if not isinstance(error, KeyboardInterrupt):
        ending.raise_stored(run)
        if stop := run.trace.stop:
            where = f"\nAt {stop.place}" if stop.place else ""
            kind = DivergenceError if stop.reason == "unanswerable" else LimitError
            raise kind(f"{stop.message}{where}\n{run.trace.render(200, fold=True)}") from None
        if run.trace.harness.unheard and error is None:
            raise UsageError("\n".join(run.trace.harness.unheard))
        if not drawn and (error is None or isinstance(error, Exception)):
            ending.raise_unfired(run, error)


def _conclude(run: Summary, error: BaseException | None, notes: list[str], drawn: bool) -> None:
    __tracebackhide__ = True
    raise_verdict(run, error, drawn)
    if error is None:
        ending.warn([*notes, *ending.leftovers(run)])
        return
    for note in notes:
        error.add_note(note)
    raise error
