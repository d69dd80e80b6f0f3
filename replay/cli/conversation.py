"""A cassette as lines that change only when its meaning does: no ids, times, headers or token counts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from replay import values
from replay.calls import HttpReply, Message, ModelReply, ModelRequest, ToolUse
from replay.calls.results import as_json, error_text
from replay.cassette.entries import Cassette, Entry, HttpEntry, RemarkEntry, ToolEntry
from replay.cassette.requests import body_of
from replay.matching.probe import host_of, is_loopback
from replay.matching.recording import PLUMBING, RecordedHttp, Recording
from replay.matching.rounds import Round
from replay.trace.lines import printable

Section = list[tuple[str, str]]
"""Each line with its site. Sites are not compared: one more call would renumber all after it."""

CLEAN = "clean run"


def sections(cassette: Cassette) -> dict[str, Section]:
    http = {id(item.entry): item for item in Recording(cassette).http}
    clean = _Reader(http)
    found = {CLEAN: clean.read(cassette.entries)}
    for branch in sorted(cassette.branches, key=lambda branch: branch.faults):
        found[printable(f"branch {' '.join(branch.faults)}")] = clean.fork().read(branch.entries)
    return found


class _Reader:
    """Gives of each request only what is new, since each repeats the whole conversation."""

    def __init__(self, http: dict[int, RecordedHttp]) -> None:
        self._http = http
        self._settings: dict[str, str] = {}
        self._histories: set[int] = set()
        self._ids: set[str] = set()

    def fork(self) -> _Reader:
        other = _Reader(self._http)
        other._settings, other._histories = dict(self._settings), set(self._histories)
        other._ids = set(self._ids)
        return other

    def read(self, entries: tuple[Entry, ...]) -> Section:
        section: Section = []
        for entry in entries:
            if isinstance(entry, HttpEntry):
                item = self._http[id(entry)]
                site, parts = str(item.site), self._model(entry, item.round) if item.round else _http(entry)
            elif isinstance(entry, ToolEntry):
                site, parts = str(entry.site), _tool(entry)
            else:
                site, parts = entry.role, _remark(entry)
            for part in parts:
                first, *rest = printable(part).split("\n")
                section += [(printable(site), line) for line in (first, *(f"    {line}" for line in rest))]
        return section

    def _model(self, entry: HttpEntry, round_: Round) -> Iterator[str]:
        request, reply = round_.request(), round_.reply()
        origin = {"replies": "scripted"} if entry.scripted else {}
        settings = {"url": _url(entry), **origin, **self._settings_of(request, round_.sent())}
        yield from (f"{name}: {text}" for name, text in settings.items() if self._settings.get(name) != text)
        yield from (f"{name}: (no longer sent)" for name in self._settings if name not in settings)
        self._settings = settings
        history = 0
        for message in request.messages:
            parts = tuple(_message(message))
            history = hash((history, parts))
            if history not in self._histories:
                self._histories.add(history)
                yield from parts
        said = tuple(_message(Message("assistant", reply.text, reply.tool_uses)))
        self._histories.add(hash((history, said)))
        self._ids.update(filter(None, [reply.id]))
        yield from said
        yield from _ending(entry.reply, reply)

    def _settings_of(self, request: ModelRequest, body: dict[str, Any]) -> dict[str, str]:
        settings = {"system": request.system} if request.system else {}
        spoken = {request.system, *(message.text for message in request.messages[-1:])}
        for name, value in sorted(body.items()):
            if not isinstance(value, list) and not (isinstance(value, str) and value in spoken):
                text = _canonical(value)
                # What names an earlier reply only stands for the history.
                settings.update({} if any(id in text for id in self._ids) else {name: text})
        for tool in request.tools:
            settings[f"tool {tool.name}"] = f"{tool.description}\n{_canonical(tool.schema)}"
        return settings


def _message(message: Message) -> Iterator[str]:
    for result in message.tool_results:
        yield f"{'error' if result.is_error else 'result'} sent: {result.text}"
    if message.text:
        yield f"{message.role}: {message.text}"
    yield from map(_use, message.tool_uses)


def _use(use: ToolUse) -> str:
    return f"→ {use.name}({use.raw or _canonical(use.parameters)})"


def _ending(wire: HttpReply, reply: ModelReply) -> Iterator[str]:
    if wire.failure:
        yield f"failed: {wire.failure.kind}"
    elif reply.ending == "error":
        yield f"failed: status {wire.status} {reply.error or ''}".rstrip()
    elif reply.ending not in ("answer", "tools"):
        yield f"stopped: {reply.stop_reason or reply.ending}"


def _url(entry: HttpEntry) -> str:
    """A local server's port is chance."""
    host, port = host_of(entry.request.url)
    return entry.request.url.replace(f":{port}", "", 1) if is_loopback(host) else entry.request.url


def _http(entry: HttpEntry) -> Iterator[str]:
    yield f"{entry.request.method} {_url(entry)} {_body(body_of(entry.request))}".rstrip()
    reply = entry.reply
    yield f"← {reply.failure.kind if reply.failure else reply.status} {_body(reply.body)}".rstrip()


def _body(data: bytes) -> str:
    try:
        return _canonical(json.loads(data))
    except (ValueError, RecursionError):
        return data.decode(errors="backslashreplace")


def _tool(entry: ToolEntry) -> Iterator[str]:
    if entry.site.name.startswith(PLUMBING):
        return
    outcome = values.decode_outcome_loosely(entry.outcome)
    if error := getattr(outcome, "error", None):
        ended = f"raised {error_text(error)}"
    elif hasattr(outcome, "items"):
        ended = _canonical(list(outcome.items))
    else:
        ended = _canonical(outcome.value) if hasattr(outcome, "value") else "never returned"
    yield f"← {entry.site.name}({_canonical(values.decode_loosely(entry.arguments))}): {ended}"


def _remark(entry: RemarkEntry) -> Iterator[str]:
    yield f"{'judge' if entry.role == 'judge' else 'simulated user'}: {_canonical(entry.answer)}"


def _canonical(value: object) -> str:
    text = as_json(value)
    try:
        return json.dumps(json.loads(text), ensure_ascii=False, sort_keys=True)
    except (ValueError, RecursionError):
        return text
