"""The source that answers with a fault, when one is due."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from replay import values
from replay.calls import MODEL, HttpReply, Site
from replay.cassette.entries import ORDER, ToolEntry
from replay.engine import overlaps
from replay.engine.decisions import Decision
from replay.engine.placing import Wishes
from replay.engine.simulated import StandIn
from replay.engine.source import Source
from replay.engine.state import HttpAttempt, State, ToolAttempt
from replay.errors import did_you_mean
from replay.faults import Fault
from replay.faults.fault import Planned
from replay.faults.inject import Unfit, attempts, on_tool, on_wire
from replay.faults.targets import ToolTarget, WireTarget
from replay.trace.events import ModelCall

T = TypeVar("T")

_MOST_INTERRUPTIONS = 3
"""With `times=None`. Else the same message would be sent for ever."""


@dataclass(eq=False, slots=True)
class _Due:
    fault: Fault
    site: Site
    left: float
    fired: bool = False
    asked_by: HttpAttempt | None = None
    unfit: str = ""
    request_bytes: int = 0
    """Of the first request that it hit."""


def _attempts(fault: Fault) -> float:
    return attempts(fault) or (_MOST_INTERRUPTIONS if fault.traits.interrupts else math.inf)


class Injected(Source):
    def __init__(self, state: State, wishes: Wishes, stand_in: StandIn) -> None:
        super().__init__(state, wishes)
        self._stand_in = stand_in
        self._plan = [_Due(fault, self._site_of(fault), _attempts(fault)) for fault in state.setup.faults]
        self._names = frozenset(due.site.name for due in self._plan)
        self._could_happen: set[Fault] = set()
        """These fired within the provider's rules and keep to them, so a finding is the same when typed."""
        self._targets: dict[Site, ToolTarget | WireTarget] = {}

    def _site_of(self, fault: Fault) -> Site:
        recording = self._state.recording
        if fault.traits.duplicates and fault.address.name != MODEL:
            return recording.asker_of(fault.address)[0]
        return recording.site_meant(fault.address)

    @property
    def targets(self) -> dict[Site, ToolTarget | WireTarget]:
        """If the run is observed, what a fault at each site would be shaped from."""
        state = self._state
        if not self._targets:
            return {}
        behind_s = overlaps.behind_s(state.attempts, raced=ORDER in state.recording.cassette.readings)
        return {
            site: replace(target, behind_s=behind_s[site]) if site in behind_s else target
            for site, target in self._targets.items()
        }

    def http(self, call: HttpAttempt) -> Decision | None:
        if self._state.setup.observe and call.site not in self._targets:
            self._targets[call.site] = self._stand_in.wire_target(call)
        fired = self._fire(call, None, lambda fault: self._on_wire(fault, call))
        return fired and self._serve(call, fired[1])

    def _on_wire(self, fault: Fault, call: HttpAttempt) -> HttpReply:
        if isinstance(call.event, ModelCall) and fault.traits.made_up and call.event.refusal:
            raise Unfit("the API would refuse this request")
        target = self._stand_in.wire_target(call)
        if fault.traits.duplicates and fault.address.name != MODEL:
            target = replace(target, aimed_at=self._state.recording.asker_of(fault.address)[1])
        try:
            reply = on_wire(fault, target)
        except Unfit:
            if isinstance(fault, Planned) or fault in self._could_happen:
                raise
            return on_wire(fault, replace(target, by_hand=True))
        self._could_happen.add(fault)
        return reply

    def tool(self, call: ToolAttempt) -> Decision | None:
        state, info = self._state, call.info
        if call.index is None:
            return None
        if state.setup.observe and call.site not in self._targets:
            self._targets[call.site] = self._stand_in.tool_target(call)
        asked_by = call.wish.by if call.wish else None
        fired = self._fire(call, asked_by, lambda fault: on_tool(fault, self._stand_in.tool_target(call)))
        if fired is None:
            return None
        fault, effect = fired
        outcome, text = effect.outcome, str(fault)
        # A branch was a reaction to one exact value, which a later release might shape differently.
        if stored := state.recording.injected.get((state.branch, call.site, text)):
            outcome = values.decode_outcome(stored.outcome)
        if (draft := state.setup.draft) and call.event.attempt == 1:
            encoded = state.redactor.data(values.encode_outcome(outcome, where=info.name))
            draft.keep(draft.begin(), ToolEntry(call.site, info.kind, call.arguments, encoded, fault=text))
        state.amend(
            call, took_effect=effect.took_effect, made_up=effect.made_up, read_outcome=lambda: outcome
        )
        run_first = info.runs and effect.took_effect
        return self._deliver(call, outcome, effect.wait_s, run_first=run_first)

    def _fire(
        self, call: HttpAttempt | ToolAttempt, asked_by: HttpAttempt | None, make: Callable[[Fault], T]
    ) -> tuple[Fault, T] | None:
        """The first fault that is due and fits, with what `make` made of it.

        Calls asked for in the same reply as a fault's site may run in any order, so it spares them.
        """
        state, site = self._state, call.site
        for due in self._plan if site.name in self._names else ():
            if due.left <= 0 or due.site.name != site.name:
                continue
            sibling = asked_by is not None and asked_by is due.asked_by
            if site != due.site and (sibling or not due.fired):
                continue
            try:
                if due.fault.traits.interrupts and not state.awaits_answer:
                    raise Unfit("no scenario is waiting there for the answer to a message")
                if due.fault.traits.too_long and isinstance(call, HttpAttempt):
                    due.request_bytes = due.request_bytes or len(call.request.body)
                    if len(call.request.body) < due.request_bytes:
                        raise Unfit("the prompt has been trimmed")
                made = make(due.fault)
            except Unfit as unfit:
                due.unfit = str(unfit)
                continue
            if not due.fired:
                due.fired, due.asked_by = True, asked_by
            due.left -= 1
            fault = due.fault
            state.amend(call, origin="injected", fault=str(fault), fault_name=fault.name, traits=fault.traits)
            if not state.off_script:
                state.off_script = True
                state.clock.mark_fault()
            if fault.traits.interrupts:
                state.interruption = fault
            if fault.traits.delays:
                call.delay_s += fault.options["seconds"]
            elif fault.traits.interrupts != "cancel":
                return fault, made
            # The call is answered as it would be: late, or by a service that can't know its caller has gone.
            state.amend(call, origin="recorded")
        return None

    @property
    def may_restart(self) -> bool:
        return any(due.left > 0 and due.fault.traits.interrupts == "restart" for due in self._plan)

    @property
    def fired(self) -> tuple[Fault, ...]:
        return tuple(due.fault for due in self._plan if due.fired)

    def unfired(self) -> tuple[str, ...]:
        """For each fault that never fired, why."""
        return tuple(
            f"The fault {due.fault} never fired: {self._why(due)}" for due in self._plan if not due.fired
        )

    def _why(self, due: _Due) -> str:
        if due.unfit:
            return f"it can't happen at {due.site}: {due.unfit.rstrip('.')}. Choose another fault."
        if self._state.tries[due.site]:
            return f"an earlier fault took every attempt at {due.site}. Aim it at another site."
        sites = [str(site) for site in self._state.tries]
        listing = ", ".join(sites[:30]) + (", …" if sites[30:] else "") or "none"
        return (
            f"the run never reached {due.site}.{did_you_mean(str(due.site), sites)} "
            f"Aim it at one of this run's sites: {listing}. A tool is a site only if it is in tools=."
        )
