"""Makes a failing plan as simple as it can be, without Hypothesis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from replay.faults import Fault
from replay.faults.inject import attempts
from replay.fuzz.plans import Plan, Trial
from replay.scenario.spec import NO_INPUT
from replay.standin import REACTIONS

_MOST_RUNS = 200
_PAIRED_TOOLS = 6
_COUNTED_TIMES = 12
"""A fault that must hit more often than this is as well said to hit for ever."""


def shrink(failing: Trial, id: str, attempt: Callable[[Plan], Trial]) -> Trial:
    """Every fault of the result fired, and none can be dropped. A defect stays a defect."""
    tried = {failing.plan.key}
    best = _only_fired(failing)
    while len(tried) < _MOST_RUNS:
        for plan in _simpler(best):
            if plan.key in tried:
                continue
            tried.add(plan.key)
            trial = attempt(plan)
            shows = trial.record.weight(id) >= best.record.weight(id)
            # What a real model did says more than what the stand-in can be made to do.
            if shows and (trial.record.real or not best.record.real):
                best = _only_fired(trial)
                break
        else:
            break
    return best


def _only_fired(trial: Trial) -> Trial:
    return replace(trial, plan=trial.fired)


def _simpler(trial: Trial) -> Iterator[Plan]:
    plan = trial.plan
    faults = plan.faults
    if len(faults) > 1 or (faults and attempts(faults[0]) != 1):
        # Often the last injection alone is the cause.
        text, site = trial.hits[-1]
        last = next(fault for fault in faults if str(fault) == text)
        yield replace(plan, faults=(replace(last, site=site, times=1),))
    for kept in _subsets(faults):
        yield replace(plan, faults=kept)
    yield from (replace(plan, faults=merged) for merged in _merged(faults))
    if plan.input is not NO_INPUT:
        yield replace(plan, input=NO_INPUT)
    for index, fault in enumerate(faults):
        hits = [site for text, site in trial.hits if text == str(fault)]
        for simpler in _simpler_faults(fault, hits):
            yield replace(plan, faults=(*faults[:index], simpler, *faults[index + 1 :]))
    for reaction in _simpler_reactions(plan.reaction):
        yield replace(plan, reaction=reaction)
    yield from (Plan(pair, "follow", plan.input) for pair in _pairs(faults, trial.tools))


def _subsets(faults: tuple[Fault, ...]) -> Iterator[tuple[Fault, ...]]:
    """Large parts go first, so that a long list takes few runs."""
    size = max(1, len(faults) // 2)
    while faults and size:
        for start in range(0, len(faults), size):
            yield faults[:start] + faults[start + size :]
        size //= 2


def _merged(faults: tuple[Fault, ...]) -> Iterator[tuple[Fault, ...]]:
    """Several faults at one tool or at the model may do no more than one of them that repeats."""
    for name in dict.fromkeys(fault.address.name for fault in faults):
        kin = [fault for fault in faults if fault.address.name == name]
        others = tuple(fault for fault in faults if fault not in kin)
        for fault in kin[:4] if kin[1:] else ():
            yield (*others, replace(fault, site=kin[0].site, times=None))


def _pairs(faults: tuple[Fault, ...], tool_sites: Iterable[str]) -> Iterator[tuple[Fault, ...]]:
    """Several faults that are all needed may only be a long way round to one tool that fails."""
    for site in list(tool_sites)[:_PAIRED_TOOLS] if faults[2:] else ():
        failing = Fault("error", site, None)
        yield from ((kept, failing) for kept in faults if kept.address.name != failing.address.name)


def _simpler_faults(fault: Fault, hits: list[str]) -> Iterator[Fault]:
    if fault.traits.endless:
        if fault.times != 1:
            yield replace(fault, times=1)
    elif fault.times != 1:
        most = min(len(hits), _COUNTED_TIMES, fault.times - 1 if fault.times else _COUNTED_TIMES)
        yield from (replace(fault, times=times) for times in range(1, most + 1))
    for name in fault.options:
        if not fault.kind.options[name].essential:
            yield replace(fault, options={key: value for key, value in fault.options.items() if key != name})


def _simpler_reactions(reaction: str) -> Iterator[str]:
    moves = reaction.split(",")
    yield from REACTIONS[: REACTIONS.index(reaction)] if reaction in REACTIONS else REACTIONS
    for index in range(len(moves)) if moves[1:] else ():
        yield ",".join(moves[:index] + moves[index + 1 :])
