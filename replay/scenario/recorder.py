"""The cassette's side of a live run: the lock, what is replayed, and what is kept at the end."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Literal

from replay.calls import Site
from replay.cassette import store
from replay.cassette.entries import Cassette, Entry, HttpEntry, RemarkEntry, ToolEntry
from replay.cassette.redacting import redacted
from replay.cassette.requests import body_of
from replay.engine import POLICIES, Summary
from replay.engine.draft import Draft, appended
from replay.engine.reuse import Reuse
from replay.errors import CassetteError, UsageError
from replay.inprocess.world import real
from replay.matching.probe import host_of, is_loopback
from replay.matching.recording import Recording
from replay.replies import Script
from replay.scenario.fingerprint import Fingerprints
from replay.trace import Trace
from replay.trace.events import HttpCall, ModelCall, ToolCall


def open_recording(path: Path, record_command: str) -> Recording:
    if not os.path.lexists(path):
        partial = Path(f"{path}.partial").exists()
        kept = (
            "\nAn unfinished recording lies beside it; mode 'extend' picks its calls up." if partial else ""
        )
        raise CassetteError(f"There is no cassette at {path}. Record it: {record_command}{kept}")
    return Recording(store.load(path))


class Recorder:
    def __init__(
        self,
        path: Path,
        mode: Literal["record", "extend"],
        scenario: str = "",
        reuse: Path | None = None,
        script: Script | None = None,
        *,
        standalone: bool = False,
    ) -> None:
        """With `reuse`, tool results are kept from earlier runs: this cassette's, or else that one's.

        With `script`, that answers for the model, and there is nothing to extend.
        """
        self._mode = mode = "record" if script else mode
        self._script = script
        self._scenario, self._standalone = scenario, standalone
        self.finished = False
        """The run got to its end, so the cassette holds it."""
        self.dead = False
        """The model never answered, though the agent may have turned that into a polite answer."""
        self._started_s = real.time()
        # A write of an unfinished recording has happened, so its journal is added to and not replaced.
        self._writer = store.Writer(path, recover=mode == "extend" or reuse is not None)
        try:
            self.previous = store.load(path) if path.exists() else None
            self._recovered = _paid_for(self._writer.recovered)
            lent = store.load(reuse) if reuse and not self.previous and reuse.exists() else None
        except BaseException:
            self._writer.close()
            raise
        self.draft = Draft(self._writer)
        whole = self._with_journal()
        finished = self.previous.entries if self.previous else ()
        reusable = [
            entry
            for entry in (lent.entries if lent else finished)
            # A result that was only written down says nothing of what the tool gives.
            if (script and script.kept) or not (isinstance(entry, ToolEntry) and entry.scripted)
        ]
        earlier = Reuse(reusable, whole.entries[len(finished) :])
        start = replace(script.base, source=script.source) if script else Cassette()
        self.recording = Recording(whole if mode == "extend" else start)
        self.options: dict[str, Any] = {
            "policy": POLICIES["script" if script else mode],
            "script": script,
            "recording": self.recording,
            "draft": self.draft,
            "reuse": earlier if mode == "extend" or reuse else None,
            "code_of": Fingerprints(),
        }
        """For the run's `Setup`."""

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._writer.close()

    def _with_journal(self) -> Cassette:
        previous = self.previous or Cassette()
        if self._recovered is None:
            return previous
        return replace(
            previous,
            entries=appended(previous.entries, list(self._recovered.entries)),
            readings=self._recovered.readings or previous.readings,
            recorded_at_s=previous.recorded_at_s or self._recovered.recorded_at_s,
        )

    def finish(self, run: Summary, error: BaseException | None, *, strict: bool = False) -> list[str]:
        """Saves the cassette if the run finished, and returns what the user should know.

        A run that raised replaces nothing. With nothing to replace it is saved, unless `strict`,
        so that an agent's failure can be recorded too.
        """
        path = run.setup.path
        heard = self.draft.live_calls or (self._script and run.trace.model_calls)
        first = self.previous is None and not strict and isinstance(error, Exception) and heard
        self.dead = not run.halt and _is_dead(run.trace, bool(self._scenario))
        self.finished = not (run.halt or self.dead or (error is not None and not first))
        if not self.finished:
            if not self.draft.live_calls:
                return []
            return [
                f"The run did not finish, so {path} was left as it was. Its calls are kept beside it, "
                "and mode 'extend' picks them up."
            ]
        if self._mode == "extend" and self.previous and not (self.draft.live_calls or self._recovered):
            return []
        entries = self.draft.entries()
        run.renumber(self.draft.sites())
        if self._mode == "record" and not entries and self.previous and self.previous.entries:
            return [f"The run made no call, so {path} was left as it was. To empty it, delete it."]
        base = self.recording.cassette
        cassette = Cassette(
            entries=appended(entries, self._unplayed(run, entries)),
            branches=base.branches,
            readings={**base.readings, **self.draft.renumbered(run.readings)},
            recorded_at_s=base.recorded_at_s or self._started_s,
            source=describe_source(run.trace, base.source),
            scenario=self._scenario,
            script=self._script.digest if self._script else base.script,
            standalone=self._standalone or base.standalone,
            metadata=base.metadata,
        )
        # As a whole, since a later call may have shown that an earlier one holds a credential.
        self._writer.commit(redacted(cassette, run.redactor))
        notes = list(self.draft.arguments.notes())
        if self._mode == "record" and self.previous and (lost := len(self.previous.branches)):
            notes.append(
                f"Recording {path} afresh dropped its {lost} branch(es). Use: replay record --branches"
            )
        return notes

    def _unplayed(self, run: Summary, kept: tuple[Entry, ...]) -> list[Entry]:
        """`extend` only adds, so what this run didn't use stays, unless the journal held it twice."""
        if self.previous is None or self._mode == "record":
            return []
        recording = self.recording
        played = {id(item.entry) for item in run.played} | {id(entry) for entry in kept}
        rest = [entry for entry in recording.cassette.entries if id(entry) not in played]
        if self._recovered is None:
            return rest
        seen = {_question(entry) for entry in kept}
        return [entry for entry in rest if _question(entry) not in seen]


def _is_dead(trace: Trace, is_scenario: bool) -> bool:
    """A block may record a failed request on purpose, but a refused key says nothing about any request."""
    statuses = {call.status for call in trace.model_calls}
    if is_scenario and not statuses and not any(isinstance(e, ToolCall) for e in trace.events):
        return all_refused([call.status for call in _posts(trace)])
    return bool(statuses) and (200 not in statuses if is_scenario else statuses <= {401, 403})


def all_refused(statuses: list[int | None]) -> bool:
    """Of a run's POSTs. A model with no dialect is among them, so it never answered if none succeeded."""
    return bool(statuses) and all(not status or status >= 400 for status in statuses)


def _posts(trace: Trace) -> list[HttpCall]:
    return [event for event in trace.events if isinstance(event, HttpCall) and event.method == "POST"]


def dead_recording(trace: Trace, path: Path) -> UsageError:
    last = (trace.model_calls or _posts(trace))[-1]
    said = last.reply.error if isinstance(last, ModelCall) else ""
    why = f"status {last.status}: {said}".removesuffix(": ") if last.status else last.failure
    return UsageError(
        trace.harness.scrub(
            f"No call to the model succeeded ({why}), so there is nothing to replay and {path} was not "
            "written. Check the key and the service's address, and record again. To test such a failure, "
            "inject it into a good recording with faults=."
        )
    )


def _question(entry: Entry) -> object:
    if isinstance(entry, RemarkEntry):
        return entry.role, entry.key
    if isinstance(entry, ToolEntry):
        return entry.site.name, repr(entry.arguments)
    return entry.request.method, entry.request.url, hash(body_of(entry.request))


def _paid_for(recovered: Cassette | None) -> Cassette | None:
    """Without the calls that never got through: replaying a bad key's 401 would fail for ever."""
    if recovered is None:
        return None
    answered: set[Site | None] = {
        entry.site for entry in recovered.entries if isinstance(entry, HttpEntry) and entry.reply.ok
    }
    entries = [
        entry for entry in recovered.entries if not isinstance(entry, HttpEntry) or entry.site in answered
    ]
    return replace(recovered, entries=tuple(entries)) if entries else None


def describe_source(trace: Trace, earlier: str = "") -> str:
    """A local server may claim to be any model, so what it claims is given as a claim."""
    sources = dict.fromkeys(filter(None, earlier.split("; ")))
    if stated := os.environ.get("REPLAY_SOURCE"):
        return "; ".join({**sources, stated: None})
    for call in trace.model_calls:
        if call.origin == "live" and call.status == 200:
            host, model = host_of(call.url)[0], call.reply.model or "an unnamed model"
            local = f"a local server that answered as {model}"
            sources[local if is_loopback(host) else f"{model} at {host}"] = None
    return "; ".join(sources) or "live calls, none of them to a model"
