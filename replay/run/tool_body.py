"""A tool call whose body runs: a live one, to be stored, or a local one."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from replay.calls import Hangs, Outcome, ToolInfo
from replay.cassette import values
from replay.cassette.entries import ToolEntry, Value
from replay.errors import CassetteError
from replay.run.sites import Ask
from replay.run.state import State
from replay.run.tool_exchange import ToolExchange
from replay.trace.events import ToolCall


def run_body(
    state: State, info: ToolInfo, event: ToolCall, arguments: Value, ask: Ask | None
) -> ToolExchange:
    local = info.effect == "local"
    tape = None if local and state.setup.mode == "branch" else state.setup.tape
    slot = tape.begin(event, ask.rank if ask else None) if tape else None
    event.origin = "live"
    if not local:
        state.go_live()
    code = "" if local else state.setup.code_of(info)
    started_s = state.world.elapsed_s()

    def finish(outcome: Outcome) -> None:
        with state.lock:
            if state.open.pop(event, None) is None:
                return
            event.duration_s = round(state.world.elapsed_s() - started_s, 4)
            event._read_outcome = lambda: outcome
            if tape and not local:
                tape.arguments.ran(arguments)
            try:
                store(outcome)
            except CassetteError as error:
                # A local tool's value is never served, so it need not be one that can be stored.
                if not local:
                    state.fail(error)

    def store(outcome: Outcome) -> None:
        encoded = state.redactor.data(values.encode_outcome(outcome, where=info.name))
        event._read_outcome = partial(values.decode_outcome_loosely, encoded)
        if tape and slot:
            use_id = ask.use.id if ask else ""
            entry = ToolEntry(event.address, info.kind, arguments, encoded, event.duration_s, use_id)
            self_listed = info.name not in state.listed_at_start
            entry = replace(
                entry, effect=info.effect, awaited=exchange.awaited, self_listed=self_listed, code=code
            )
            if state.is_live:
                tape.add(slot, entry, state.world.new_readings())
            else:
                tape.keep(slot, entry)

    def snapshot(item: Any) -> Any:
        try:
            return item if local else values.decode(values.encode(item, where=info.name))
        except CassetteError as error:
            state.fail(error)

    exchange = ToolExchange(opaque=not local, on_finish=finish, snapshot=snapshot)
    state.open[event] = partial(exchange.finish, Hangs())
    return exchange
