"""A cassette's branches as plans, and whether their own faults still reach them."""

from __future__ import annotations

from replay import faults
from replay.engine import Summary
from replay.errors import UsageError
from replay.fuzz.baseline import refuse_unlisted
from replay.fuzz.plans import Plan
from replay.host.driver import drive
from replay.scenario.runner import Played, Runner
from replay.scenario.spec import command


def plan_of(runner: Runner, index: int) -> Plan | None:
    """None if one of its faults is no longer defined."""
    try:
        return Plan(tuple(map(faults.parse, runner.recording.cassette.branches[index].faults)))
    except UsageError:
        return None


def staleness(runner: Runner, index: int, played: Played | Summary | None) -> str | None:
    """Why the run under a branch's faults did not follow it. The stand-in must not speak in its place."""
    branch = runner.recording.cassette.branches[index]
    if played is None:
        why = "its fault is no longer defined"
    elif isinstance(played, Summary):
        why = "the run leaves the recording"
    elif played.run.trace.faults != branch.faults:
        why = "its fault no longer fires"
    else:
        recorded = [item for item in runner.recording.http if item.branch == index and item.round]
        replies = {call.reply.id for call in played.run.trace.model_calls if call.origin == "recorded"}
        reached = {
            item.site
            for item in recorded
            if item in played.run.played or (item.round and item.round.reply().id in replies - {""})
        }
        simulated = any(call.origin == "simulated" for call in played.run.trace.model_calls)
        if reached == {item.site for item in recorded} or (reached and not simulated):
            return None
        why = "the agent no longer sends the model what it sent then"
    record = command(runner.spec, "record") or "replay record FILE"
    return (
        f"The branch after {' '.join(branch.faults)} is stale: {why}. Record it again with "
        f"`{record} --branches`, or drop it with `{record.replace(' record ', ' prune ', 1)} --delete`."
    )


def stale_branches(runner: Runner) -> dict[int, str]:
    """By index, for a front end that does not fuzz."""
    count = len(runner.recording.cassette.branches)
    if not count:
        return {}
    listed = {item.info.name for item in runner.listed}
    if runner.recording.self_listed or any(item.info.dispatcher for item in runner.listed):
        clean = drive(runner.clean())
        runner.learn(clean)
        listed.update(clean.run.trace.harness.tools, runner.recording.self_listed)
    refuse_unlisted(runner, listed, "have its branches replayed")
    stale = {}
    for index in range(count):
        plan = plan_of(runner, index)
        played = runner.attempt(runner.setup(faults=plan.faults)) if plan else None
        if message := staleness(runner, index, played):
            stale[index] = message
    return stale
