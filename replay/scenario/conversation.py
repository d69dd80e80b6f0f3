"""Hands the agent its inputs, one turn at a time, and notes what came back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from replay import checks
from replay.host import Host, Run
from replay.scenario import simulated_user
from replay.scenario.lasting import Invariants
from replay.scenario.options import as_tuple
from replay.scenario.spec import NO_INPUT, Spec
from replay.trace import endings


async def converse(spec: Spec, host: Host, given: Any, invariants: Invariants) -> list[str]:
    """Gives notes. What the agent raises ends up in the trace: only the harness's own errors leave here."""
    run, engine = host.run, host.run.engine
    troubles: list[str] = []

    def note(error: BaseException) -> bool:
        """Whether the conversation goes on. After a clear failure a user writes again."""
        if not host.is_agents(error):
            raise error
        if engine.halted:
            return False
        if not run.trace.turns:
            engine.begin_turn(0, None if given is NO_INPUT else given)
        if run.trace.turns[-1].error is None:
            allowed = None if spec.may_raise is None else as_tuple(spec.may_raise, "may_raise")
            facts = endings.raised(run.trace, error)
            engine.amend_turn(**facts, allowed=checks.may_raise(facts["failure"], allowed, run.trace.events))
        return run.trace.turns[-1].allowed

    try:
        await host.start()
        for number, (message, live) in enumerate(_inputs(spec, run, given)):
            engine.begin_turn(number, message, live=live)
            try:
                response = await host.send(message)
            except BaseException as error:
                if not note(error):
                    break
            else:
                engine.amend_turn(**endings.returned(response.value, response.text))
                troubles += filter(None, [response.trouble])
                if engine.halted:
                    break
            if spec.invariants:
                with run.unseen():
                    await invariants.test(f"after turn {number + 1}")
    except BaseException as error:
        note(error)
    try:
        await host.close()
    except BaseException as error:
        note(error)
    # After a fault the result may have another shape. That is no mistake in answer=.
    return [] if engine.off_script else troubles[:1]


def _inputs(spec: Spec, run: Run, given: Any) -> Iterator[tuple[Any, bool]]:
    if given is NO_INPUT and not spec.turns:
        return simulated_user.messages(spec, run)
    return ((message, False) for message in (spec.turns or (given,)))
