"""Hands the agent its inputs, one turn at a time, and notes what came back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from replay import checks
from replay.faults import Fault
from replay.host import Host, Run
from replay.scenario import simulated_user
from replay.scenario.lasting import Invariants
from replay.scenario.spec import NO_INPUT, Spec, as_tuple
from replay.trace import endings
from replay.trace.events import Turn


async def converse(spec: Spec, host: Host, given: Any, invariants: Invariants) -> list[str]:
    """Gives notes. What the agent raises ends up in the trace: only the harness's own errors leave here."""
    conversation = _Conversation(spec, host, given, invariants)
    host.run.on_interrupt = conversation.interrupt
    try:
        await conversation.hold()
    except BaseException as error:
        conversation.note(error)
    try:
        await host.close()
    except BaseException as error:
        conversation.note(error)
    host.run.on_interrupt = None
    # After a fault the result may have another shape. That is no mistake in answer=.
    return [] if host.run.engine.off_script else conversation.troubles[:1]


class _Conversation:
    def __init__(self, spec: Spec, host: Host, given: Any, invariants: Invariants) -> None:
        self._spec, self._host, self._given, self._invariants = spec, host, given, invariants
        self._run, self._engine = host.run, host.run.engine
        self.troubles: list[str] = []

    @property
    def _turn(self) -> Turn:
        return self._run.trace.turns[-1]

    async def hold(self) -> None:
        await self._host.start()
        last = None
        for last in enumerate(_inputs(self._spec, self._run, self._given)):
            number, (message, live) = last
            if not await self._deliver(number, message, live=live):
                return
        # With no next message, only the same one can show what giving up has left behind.
        while last and self._turn.interrupted:
            if not await self._deliver(number, message, again=True):
                return

    async def _deliver(self, number: int, message: Any, *, live: bool = False, again: bool = False) -> bool:
        """Whether the conversation goes on."""
        while True:
            self._engine.begin_turn(number, message, live=live, again=again)
            if not await self._send(message):
                return False
            if self._turn.interrupted != "restart":
                break
            # What a death leaves half done may be for the next agent to finish, so no invariant is due yet.
            await self._host.start()
            again = True
        if self._spec.invariants:
            with self._run.unseen():
                await self._invariants.test(f"after turn {number + 1}")
        return True

    async def _send(self, message: Any) -> bool:
        try:
            response = await self._host.send(message)
        except BaseException as error:
            if not self._turn.interrupted:
                return self.note(error)
            if not self._host.is_agents(error):
                raise
        else:
            if not self._turn.interrupted:
                self._engine.amend_turn(**endings.returned(response.value, response.text))
                self.troubles += filter(None, [response.trouble])
        return not self._engine.halted

    def interrupt(self, fault: Fault) -> None:
        self._engine.amend_turn(interrupted=fault.traits.interrupts)
        if fault.traits.interrupts == "restart":
            self._host.kill()
        else:
            self._host.cancel()

    def note(self, error: BaseException) -> bool:
        """Whether the conversation goes on. After a clear failure a user writes again."""
        engine, trace, may_raise = self._engine, self._run.trace, self._spec.may_raise
        if not self._host.is_agents(error):
            raise error
        if engine.halted:
            return False
        # The agent could not be built, at first or after a restart.
        if not trace.turns:
            engine.begin_turn(0, None if self._given is NO_INPUT else self._given)
        elif self._turn.interrupted:
            engine.begin_turn(sum(not turn.again for turn in trace.turns) - 1, self._turn.input, again=True)
        if self._turn.error is None:
            allowed = None if may_raise is None else as_tuple(may_raise, "may_raise")
            facts = endings.raised(trace, error)
            engine.amend_turn(**facts, allowed=checks.may_raise(facts["failure"], allowed, trace.events))
        return self._turn.allowed


def _inputs(spec: Spec, run: Run, given: Any) -> Iterator[tuple[Any, bool]]:
    if given is NO_INPUT and not spec.turns:
        return simulated_user.messages(spec, run)
    return ((message, False) for message in (spec.turns or (given,)))
