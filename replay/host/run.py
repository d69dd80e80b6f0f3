"""The engine as hooks use it: from any thread, with each decision as an exchange to carry out."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Literal, NoReturn

from replay import values, wire
from replay.calls import (
    Chunk,
    Hangs,
    Headers,
    HttpReply,
    HttpRequest,
    Outcome,
    Raised,
    ToolInfo,
    WireFailure,
    Yielded,
)
from replay.cassette.entries import RemarkEntry
from replay.engine import Clock, Engine, Forward, Raise, Serve, Setup, Stop, Summary, ToolRequest, Wait
from replay.errors import CassetteError, ReplayError
from replay.faults import Fault
from replay.matching.probe import host_of
from replay.trace.events import Place


class Run:
    def __init__(self, setup: Setup, clock: Clock, locate: Callable[[], Place | None]) -> None:
        self.engine = Engine(setup, clock, locate)
        """Whoever changes it while the agent runs holds `lock`."""
        self.lock = threading.RLock()
        self.setup, self.policy, self.allows = setup, setup.policy, setup.allow
        self.trace = self.engine.trace
        self.forwarded: dict[int, ToolExchange] = {}
        """By ticket, the tools whose bodies are running."""
        self.on_interrupt: Callable[[Fault], None] | None = None
        """The runner's. It is called in the call that a `cancel` or a `restart` strikes, and may raise."""
        self.interruption: Fault | None = None
        """The latest of those."""

    def declare(self, info: ToolInfo) -> None:
        self.engine.declare(info)

    def begin_http(self, request: HttpRequest) -> HttpExchange | None:
        """None: its host is allowed, so it passes untouched."""
        if self.allows.hosts:
            is_model = wire.dialect_for(request.method, request.url) is not None
            if self.allows(*host_of(request.url), is_model=is_model):
                return None
        with self.lock:
            decision, due = self._decide(request), self.engine.take_interruption()
        assert isinstance(decision, Serve | Forward)
        self.interrupt(due)
        return HttpExchange(self, decision)

    def begin_tool(
        self, info: ToolInfo, name: str, arguments: dict[str, object], passed: tuple[object, ...] = ()
    ) -> ToolExchange:
        with self.lock:
            decision = self._decide(ToolRequest(info, name, arguments, passed))
            exchange = ToolExchange(self, name, decision, self.engine.take_interruption())
        if exchange.outcome is not None and not exchange.run_first:
            exchange.took_effect()
        return exchange

    def interrupt(self, fault: Fault | None) -> None:
        if fault is not None and self.on_interrupt is not None:
            self.interruption = fault
            self.on_interrupt(fault)

    def _decide(self, call: HttpRequest | ToolRequest) -> Serve | Raise | Wait | Forward:
        with self.lock:
            decision = self.engine.decide(call)
            if isinstance(decision, Stop):
                self.obey(decision)
            return decision

    def obey(self, stop: Stop) -> NoReturn:
        raise stop.halt from None

    def fail(self, problem: ReplayError) -> NoReturn:
        """Ends the run, because the harness can't go on."""
        self.engine.fail(problem)

    def remark(
        self, role: Literal["judge", "user"], key: str, ask: Callable[[], RemarkEntry]
    ) -> tuple[dict[str, Any], bool] | None:
        """What the judge or the simulated user said, and whether it is live. None if it is unrecorded."""
        if entry := self.engine.recorded_remark(role, key):
            return entry.answer, False
        if (slot := self.engine.begin_remark()) is None:
            return None
        with self.unseen():
            entry = ask()
        self.engine.end_remark(slot, entry)
        return entry.answer, True

    def unseen(self) -> AbstractContextManager[object]:
        """The calls in this block are not the agent's, and pass."""
        return nullcontext()

    def close(self) -> None:
        """Later calls are refused."""
        with self.lock:
            for exchange in list(self.forwarded.values()):
                exchange.finish(Hangs())
            self.engine.close()

    def summary(self) -> Summary:
        with self.lock:
            return self.engine.summary()


class HttpExchange:
    """One HTTP call in a hook's hands: a reply to serve, or a live one to report as it arrives."""

    def __init__(self, run: Run, decision: Serve | Forward) -> None:
        self._run = run
        self.site = decision.site
        self._ticket = decision.ticket if isinstance(decision, Forward) else -1
        served = decision.value if isinstance(decision, Serve) else None
        assert isinstance(served, HttpReply | None)
        self.reply = served
        """What to serve. None: forward the request."""

    def head(self, status: int, headers: Headers, wait_s: float) -> None:
        with self._run.lock:
            self._run.engine.head(self._ticket, status, headers, wait_s)

    def chunk(self, data: bytes, wait_s: float) -> None:
        if data:
            with self._run.lock:
                self._run.engine.chunk(self._ticket, Chunk(data, wait_s))

    def finish(self, failure: WireFailure | None = None, closed_early: bool = False) -> None:
        if self.reply is None:
            with self._run.lock:
                self._run.engine.http_ended(self._ticket, failure, closed_early)

    def read_past_end(self) -> NoReturn:
        self._run.obey(self._run.engine.read_past_end(self.site))


class ToolExchange:
    """One tool call in a hook's hands: an outcome to deliver, or a body to run and report on."""

    def __init__(
        self, run: Run, name: str, decision: Serve | Raise | Wait | Forward, interruption: Fault | None
    ) -> None:
        self._interruption = interruption
        self._run, self._name, self.site = run, name, decision.site
        self._forward = decision if isinstance(decision, Forward) else None
        self._items: list[Any] = []
        self.outcome = _outcome(decision)
        """What to deliver after `wait_s`. None: run the body."""
        self.wait_s = 0.0 if isinstance(decision, Wait) else decision.wait_s
        self.run_first = not isinstance(decision, Forward) and decision.run_first
        self.opaque = self._forward is None or self._forward.opaque
        self.awaited = name in run.setup.recording.awaited
        """A plain function of this tool was seen to hand back something to await."""
        self.unread = False
        """The body handed back a generator, and the agent has not asked it for anything yet."""
        if self._forward:
            run.forwarded[self._forward.ticket] = self

    def took_effect(self) -> bool:
        """The body has run, if it is to, and the agent has yet to hear. True if the turn was interrupted."""
        due, self._interruption = self._interruption, None
        self._run.interrupt(due)
        return due is not None

    def came_to_nothing(self) -> None:
        """The body that was run first failed by itself."""
        with self._run.lock:
            self._run.engine.came_to_nothing(self.site)

    def item(self, value: Any) -> None:
        """A generator's consumer may change an item before the generator ends, so this takes a copy."""
        try:
            self._items.append(
                values.decode(values.encode(value, where=self._name)) if self.opaque else value
            )
        except CassetteError as error:
            self._run.fail(error)

    def finish(self, outcome: Outcome) -> None:
        if self._forward is None:
            return
        if self._items or self.unread:
            ended = outcome if isinstance(outcome, Yielded) else Yielded((), closed_early=True)
            outcome = replace(ended, items=tuple(self._items))
        with self._run.lock:
            self._run.forwarded.pop(self._forward.ticket, None)
            self._run.engine.tool_ended(self._forward.ticket, outcome, awaited=self.awaited)

    def read_past_end(self) -> NoReturn:
        self._run.obey(self._run.engine.read_past_end(self.site))


def _outcome(decision: Serve | Raise | Wait | Forward) -> Outcome | None:
    match decision:
        case Serve(value=value):
            assert not isinstance(value, HttpReply)
            return value
        case Raise(error=error):
            return Raised(error)
        case Wait():
            return Hangs()
    return None
