"""Decides whether a scenario must be recorded again, and how much of it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from replay.cassette import files, journal
from replay.errors import CassetteError, Divergence, UsageError
from replay.host.driver import drive
from replay.matching.explain import once_a_process
from replay.scenario.lasting import forgotten
from replay.scenario.runner import Runner
from replay.scenario.spec import draws_input


@dataclass(frozen=True, slots=True)
class Need:
    mode: Literal["record", "extend"]
    why: str
    lost_branches: tuple[str, ...] = ()


def need_of(runner: Runner, *, afresh: bool = False, keep_replies: bool = False) -> Need | None:
    """None: the cassette is up to date. Finding that out is a replay, so it costs nothing."""
    script = runner.script
    if not os.path.lexists(runner.path):
        if keep_replies and script is None:
            raise UsageError(
                f"There is no cassette at {runner.path}, so there are no replies to keep. Record it from the "
                f"model ({runner.record_command}), or give it replies=."
            )
        if _journal_of(runner.path).exists() and not (afresh or script):
            return Need("extend", "an unfinished recording is picked up")
        return Need("record", "it has no cassette")
    cassette = runner.recording.cassette
    lost = tuple(" ".join(branch.faults) for branch in cassette.branches)
    # A scenario that draws its input only borrows the conversation that another one recorded.
    borrowed = draws_input(runner.spec) and cassette.scenario != runner.spec.name
    if afresh and cassette.layout == "replay" and not borrowed:
        return Need("record", "--all was given", lost)
    if script and script.digest != cassette.script and not borrowed:
        why = "its replies= have changed" if cassette.script else "it has replies= now"
        return Need("record", why, lost)
    if runner.recording.scripted and not (script or keep_replies or borrowed):
        return Need("record", "its replies are scripted, so the model is asked for real ones", lost)
    try:
        with forgotten(runner.spec.agent):
            played = drive(runner.clean())
    except Divergence as divergence:
        headline = str(divergence).partition("\nCassette: ")[0].partition("\nIf ")[0]
        return Need("record", f"its cassette is stale. {headline}", lost)
    except CassetteError as error:  # A stored result no longer fits its class.
        return Need("record", f"its cassette is stale. {str(error).partition('. ')[0]}", lost)
    trace = played.run.trace
    if trace.unplayed:
        why = f"its cassette is stale. The agent no longer calls {trace.unplayed[0]}"
        if url := runner.recording.downloads.get(trace.unplayed[0]):
            why += f". {once_a_process(url).removesuffix('.')}"
        return Need("record", why, lost)
    if trace.model_calls and trace.model_calls[-1].status != 200:
        return Need("record", "its recording ends in a failed call to the model", lost)
    unruled = any(ruling.verdict == "inconclusive" for ruling in played.result.criteria)
    if unruled and not (script or keep_replies or played.run.off_script or played.run.halt):
        return Need("extend", "only the judge is asked, for the criteria that have no ruling")
    return None


def _journal_of(path: Path) -> Path:
    return files.beside(files.real(path), journal.SUFFIX)
