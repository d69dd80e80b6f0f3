"""A run whose agent is another process."""

from __future__ import annotations

import threading
from contextlib import suppress

from replay.calls import HttpRequest, ToolInfo
from replay.engine import Forward, Raise, Serve, Setup, ToolRequest, Wait
from replay.engine.allow import Allow
from replay.errors import Halt, ReplayError
from replay.host import Run
from replay.process.clock import SkippingClock
from replay.trace.events import Call, ModelCall


class ChildRun(Run):
    def __init__(self, setup: Setup) -> None:
        self.clock = SkippingClock(hurried=setup.hurried)
        super().__init__(setup, self.clock, lambda: None)
        self.allows = Allow()
        """Whatever reaches the gateway is decided. The scenario's `allow=` is for all other traffic."""
        self._thread = threading.local()

    def _decide(self, call: HttpRequest | ToolRequest) -> Serve | Raise | Wait | Forward:
        if self.engine.ended:
            raise Halt("The run has ended.")
        decision = super()._decide(call)
        with self.lock:
            calls = (event for event in reversed(self.trace.events) if isinstance(event, Call))
            self._thread.call = next((each for each in calls if each.address == decision.site), None)
        return decision

    @property
    def faulted(self) -> bool:
        """A fault hit the call that this thread began last."""
        return bool(self._thread.call and self._thread.call.fault)

    @property
    def failed(self) -> bool:
        """And that fault is no mere saying of the model's, which ordinary work may follow."""
        return self.faulted and not self._thread.call.traits.made_up

    @property
    def awaits_a_tool(self) -> bool:
        """The last thing to happen was that the model asked for one."""
        last = self.trace.events[-1] if self.trace.events else None
        return isinstance(last, ModelCall) and last.reply.ending == "tools"

    def accept_own_tools(self) -> None:
        """The stand-in and the faults may then ask for those that the recorded model asked for."""
        recording = self.setup.recording
        for name in dict.fromkeys(use.name for use in recording.uses):
            if name not in recording.self_listed:
                self.declare(ToolInfo(name, effect="local", by_name=True))

    def give_up(self, problem: ReplayError) -> None:
        """As `fail`, but it raises nothing: the problem is raised when the run has ended."""
        with suppress(Halt), self.lock:
            if not self.engine.ended:
                self.fail(problem)

    def say(self, sentence: str) -> None:
        """For every report of the run. It is no warning, since nothing is amiss."""
        if (sentence := self.trace.harness.scrub(sentence)) not in self.trace.harness.remarks:
            self.trace.harness.remarks += (sentence,)
            self.engine.note(sentence)
