"""Where the answer to a tool call or an approval comes from."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from replay.calls import Hangs, Outcome, Returned, Site, ToolInfo, Yielded
from replay.cassette import values
from replay.cassette.entries import ToolEntry, Value
from replay.errors import CassetteError, UsageError
from replay.faults.at_tool import deny
from replay.faults.inject import on_tool
from replay.faults.targets import ToolTarget
from replay.faults.values import from_annotation
from replay.matching import find
from replay.matching.explain import brief, explain
from replay.matching.recording import PLUMBING, RecordedTool
from replay.matching.traffic import outcome_from_traffic
from replay.run.sites import Ask
from replay.run.state import State
from replay.run.tool_body import run_body
from replay.run.tool_exchange import ToolExchange
from replay.trace.events import ToolCall


class ToolCalls:
    def __init__(self, state: State) -> None:
        self._state = state
        self._recent: list[tuple[ToolCall, Value, Ask | None]] = []
        """Attempts since the model last replied: only these can be retried."""
        self._since: object = None

    def declare(self, info: ToolInfo) -> None:
        trace = self._state.trace
        if info.dispatcher:
            for name, calls in self._state.recording.tools.items():
                if name not in trace._tools and calls[0].entry and calls[0].entry.kind == info.kind:
                    self.declare(replace(info, name=name, dispatcher=False))
        elif not info.name.startswith(PLUMBING) and not (info.by_name and info.name in trace._listed):
            trace._tools[info.name] = info
            if not info.by_name:
                trace._listed.add(info.name)

    def begin(
        self, info: ToolInfo, name: str, given: dict[str, object], passed: tuple[object, ...]
    ) -> ToolExchange:
        state = self._state
        plumbing = name.startswith(PLUMBING)
        state.admit()
        if info.dispatcher:
            info = replace(info, name=name, dispatcher=False)
        self.declare(info)
        try:
            arguments = state.redactor.data(values.encode_arguments(given, where=name))
            if tape := state.setup.tape:
                tape.arguments.begin(name, given, arguments)
            exchange = self._plumb(info, arguments) if plumbing else self._decide(info, arguments, passed)
        except CassetteError as error:
            state.fail(error)
        exchange.awaited = name in state.recording.awaited
        return exchange

    def _decide(self, info: ToolInfo, arguments: Value, passed: tuple[object, ...]) -> ToolExchange:
        state = self._state
        site, ask = self._place(info, arguments, passed)
        matches = self._matches(info, arguments, ask)
        match = state.choose(matches, site)
        runs_anyway = info.effect == "local"
        if match is None and not (
            state.off_script or runs_anyway or state.setup.mode in ("record", "extend")
        ):
            self._diverge(info, arguments, matches)
        site = site or state.sites.take(info.name, [match.site] if match else ())
        state.count_tool(site)
        # A ruling is keyed by the arguments, so they read as they did when it was recorded.
        shown = values.as_recorded(arguments, match.arguments) if match and match.entry else arguments
        event = ToolCall(
            address=site,
            origin="recorded",
            kind=info.kind,
            effect=info.effect,
            _read_parameters=partial(values.decode_loosely, shown),
            _read_outcome=Hangs,
            use=ask.use if ask else None,
            _asked_by=ask.by if ask else None,
        )
        self._recent.append((event, arguments, ask))
        state.log(event)
        if state.setup.observe and site not in state.targets:
            state.targets[site] = self._target(info, event, arguments, match)
        if info.name in state.schedule.names and (injected := self._inject(info, event, arguments, match)):
            return injected
        if match and not runs_anyway and self._still_holds(info, match):
            return self._replay(info, event, match, ask)
        if match:
            state.play(match)
        if runs_anyway:
            return run_body(state, info, event, arguments, ask)
        if self._may_run(info):
            return self._reuse(info, event, arguments, ask) or self._run(info, event, arguments, ask)
        return self._simulate(info, event, arguments)

    def _place(
        self, info: ToolInfo, arguments: Value, passed: tuple[object, ...]
    ) -> tuple[Site | None, Ask | None]:
        """What the model asked for has its site already, and a retry keeps its own."""
        state = self._state
        if self._since is not state.last_reply:
            self._since, self._recent = state.last_reply, []
        asked = info.kind == "tool"
        ask = state.asks.claim_exact(info.name, arguments, passed) if asked else None
        if ask is None:
            for event, earlier, earlier_ask in reversed(self._recent):
                if event.name == info.name and earlier == arguments:
                    if _failed(event) and event not in state.open:
                        return event.address, earlier_ask
                    break
            ask = state.asks.claim_nearest(info.name, arguments, state.last_reply) if asked else None
        return (ask.site, ask) if ask else (None, None)

    def _matches(self, info: ToolInfo, arguments: Value, ask: Ask | None) -> list[RecordedTool]:
        calls = self._state.recording.calls_of(info.name)
        if ask and calls and calls[0].entry is None:
            # The traffic shows what the model asked for, not what the agent made of it.
            return [item for item in calls if item.arguments == ask.use.parameters]
        return find.same_arguments(calls, arguments, self._state.comparison)

    def _outcome(self, info: ToolInfo, item: RecordedTool, event: ToolCall) -> Outcome:
        if item.entry:
            outcome, then = item.entry.outcome, item.entry.use_id
            if then and event.use and event.use.id != then:
                outcome = _with_id(outcome, then, event.use.id)
            return values.decode_outcome(outcome)
        assert item.result is not None
        return outcome_from_traffic(item.result, info)

    def _nearest(self, info: ToolInfo, arguments: Value) -> RecordedTool | None:
        calls = self._state.recording.calls_of(info.name)
        clean = [item for item in calls if item.branch is None]
        usable = list({item.site: item for item in clean}.values()) or calls
        nearest = find.nearest_tool(usable, arguments, self._state.comparison())
        return nearest[0] if nearest else None

    def _target(
        self, info: ToolInfo, event: ToolCall, arguments: Value, match: RecordedTool | None
    ) -> ToolTarget:
        shape = match or self._nearest(info, arguments)
        recorded = self._outcome(info, shape, event) if shape else None
        return ToolTarget(info=info, site=event.address, recorded=recorded)

    def _inject(
        self, info: ToolInfo, event: ToolCall, arguments: Value, match: RecordedTool | None
    ) -> ToolExchange | None:
        state, site = self._state, event.address
        fired = state.schedule.fire(
            site, event._asked_by, lambda fault: on_tool(fault, self._target(info, event, arguments, match))
        )
        if fired is None:
            return None
        fault, effect = fired
        state.inject(event, fault)
        outcome, text = effect.outcome, str(fault)
        # A branch was a reaction to one exact value, which a later release might shape differently.
        stored = state.recording.injected.get((state.branch, site, text))
        if stored:
            outcome = values.decode_outcome(stored.outcome)
        if (tape := state.setup.tape) and event.attempt == 1:
            encoded = state.redactor.data(values.encode_outcome(outcome, where=info.name))
            tape.keep(tape.begin(), ToolEntry(site, info.kind, arguments, encoded, fault=text))
        event.took_effect, event.made_up = effect.took_effect, effect.made_up
        event._read_outcome = lambda: outcome
        exchange = self._deliver(event, outcome, effect.wait_s)
        exchange.run_first = info.effect == "local" and fault.name == "lost_reply"
        return exchange

    def _replay(self, info: ToolInfo, event: ToolCall, match: RecordedTool, ask: Ask | None) -> ToolExchange:
        state = self._state
        state.play(match)
        tape = state.setup.tape
        if tape and match.entry and (state.setup.mode == "extend" or match.branch is not None):
            entry = replace(match.entry, site=event.address, use_id=ask.use.id if ask else "")
            tape.keep(tape.begin(event, ask.rank if ask else None), entry)
        return self._serve(info, event, match)

    def _serve(self, info: ToolInfo, event: ToolCall, item: RecordedTool) -> ToolExchange:
        # The trace gets a copy of its own, since the agent may change the value that it is handed.
        event._read_outcome = read = partial(self._outcome, info, item, event)
        if item.result:
            self._state.retold.add(item.result.text)
        return self._deliver(event, read(), item.entry.duration_s if item.entry else 0.0)

    def _deliver(self, event: ToolCall, outcome: Outcome, wait_s: float) -> ToolExchange:
        hangs = isinstance(outcome, Hangs)
        event.duration_s = math.inf if hangs else wait_s
        self._state.waits_for_ever |= hangs
        past_end = partial(self._state.read_past_end, event.site)
        return ToolExchange(outcome, 0.0 if self._state.is_live else wait_s, read_past_end=past_end)

    def _may_run(self, info: ToolInfo) -> bool:
        mode = self._state.setup.mode
        return info.effect == "read" if mode == "branch" else mode != "replay"

    def _still_holds(self, info: ToolInfo, match: RecordedTool) -> bool:
        reuse = self._state.setup.reuse
        return reuse is None or reuse.allows(info, match.entry)

    def _reuse(
        self, info: ToolInfo, event: ToolCall, arguments: Value, ask: Ask | None
    ) -> ToolExchange | None:
        state, setup = self._state, self._state.setup
        if setup.reuse is None or setup.tape is None:
            return None
        match = setup.reuse.take(info, setup.code_of(info), arguments, state.comparison)
        if match is None or match.entry is None:
            return None
        entry = replace(match.entry, site=event.address, use_id=ask.use.id if ask else "")
        setup.tape.keep(setup.tape.begin(event, ask.rank if ask else None), entry)
        return self._serve(info, event, match)

    def _run(self, info: ToolInfo, event: ToolCall, arguments: Value, ask: Ask | None) -> ToolExchange:
        state, setup = self._state, self._state.setup
        if info.effect in ("write", "dangerous") and not setup.allow_writes:
            state.fail(
                UsageError(
                    f"Recording would run {info.name} for real, and its effect is {info.effect!r}. "
                    "It was not run. If that is what you want, run again with --allow-writes."
                )
            )
        if setup.reuse:
            setup.reuse.ran(info)
        return run_body(state, info, event, arguments, ask)

    def _simulate(self, info: ToolInfo, event: ToolCall, arguments: Value) -> ToolExchange:
        event.origin = "simulated"
        if info.kind == "tool" and (nearest := self._nearest(info, arguments)):
            return self._serve(info, event, nearest)
        if info.kind == "approval":
            denied = deny(self._target(info, event, arguments, None))
            outcome, event.made_up = denied.outcome, denied.made_up
        else:
            event.made_up = True
            outcome = Yielded(()) if info.generator else Returned(from_annotation(info.returns))
        event._read_outcome = lambda: outcome
        return self._deliver(event, outcome, 0.0)

    def _plumb(self, info: ToolInfo, arguments: Value) -> ToolExchange:
        state = self._state
        matches = find.same_arguments(state.recording.tools.get(info.name, []), arguments, state.comparison)
        match = state.choose(matches, None) or (matches[-1] if matches else None)
        event = ToolCall(
            address=state.sites.take(info.name), origin="recorded", _read_parameters=dict, _read_outcome=Hangs
        )
        if match:
            return self._replay(info, event, match, None)
        if state.setup.mode == "replay":
            self._diverge(info, arguments, matches)
        return run_body(state, info, event, arguments, None)

    def _diverge(self, info: ToolInfo, arguments: Any, matches: list[RecordedTool]) -> NoReturn:
        state = self._state
        scrub = state.redactor.text
        what = f"The call {info.name}({brief(arguments, scrub)})"
        if used := [item for item in matches if item.branch is None]:
            times = "once" if len(used) == 1 else f"{len(used)} times"
            state.diverge(f"{what} was recorded {times}, as {used[0].site}, and that is used up.")
        clean = [item for item in state.recording.calls_of(info.name) if item.branch is None]
        unplayed = [item for item in clean if item not in state.played]
        nearest = find.nearest_tool(unplayed or clean, arguments, state.comparison())
        if nearest is None:
            state.diverge(f"{what} is not in the recording, which never calls {info.name}. It was not run.")
        state.diverge(
            f"{what} is not in the recording. It was not run. "
            f"The nearest is {nearest[0].site}, which differs at:",
            explain(nearest[1], scrub),
        )


def _with_id(value: Any, then: str, now: str) -> Any:
    """A tool may put the id of the model's request in its result. It would put this call's id there."""
    if isinstance(value, dict):
        if value.get("tool_call_id") == then and isinstance(value.get("id"), str):
            # A message would have a new id too. LangGraph takes two with one id for the same message.
            value = {**value, "id": f"{value['id']}-{now}"}
        return {key: _with_id(item, then, now) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_id(item, then, now) for item in value]
    return now if value == then else value


def _failed(event: ToolCall) -> bool:
    return event.origin == "injected" or event.error is not None or event.hung
