"""Scripts from whole HTTP exchanges: those of a HAR file, and those of a scenario's earlier cassette."""

from __future__ import annotations

import base64
import json
from dataclasses import replace
from typing import Any

from replay.calls import ModelRequest
from replay.cassette.entries import Cassette, HttpEntry, RemarkEntry, StoredRequest
from replay.cassette.foreign import bodies
from replay.cassette.requests import parse_json
from replay.matching.recording import Recording
from replay.matching.rounds import Round
from replay.replies.conversations import Heard, chosen
from replay.replies.script import Cue, Question, Script, Unusable

_KEPT = "scripted replies, kept from an earlier recording"
_KEPT_HEADERS = ("content-type", "location", "retry-after", "retry-after-ms", "x-should-retry")
"""A HAR file's other headers hold cookies and say nothing to an agent."""


def kept(recording: Recording) -> Script:
    old = recording.cassette
    cues = tuple(_cue(f"the old {site}", round_, round_.request()) for site, round_ in recording.answered)
    rulings = tuple(entry for entry in old.entries if isinstance(entry, RemarkEntry))
    return Script(
        cues,
        old.source if old.source.startswith(_KEPT) else f"{_KEPT} ({old.source or 'of unknown source'})",
        others=tuple(item.entry for item in recording.clean_http if item.round is None),
        urls=tuple(item.entry.request.url for item in recording.clean_http if item.round),
        kept=True,
        base=Cassette(rulings, readings=old.readings, recorded_at_s=old.recorded_at_s),
    )


def from_har(entries: list[Any], choice: str, file: str) -> tuple[list[Cue], tuple[HttpEntry, ...]]:
    """Its replies, and its exchanges with anything but a model."""
    try:
        begun = sorted(entries, key=lambda entry: str(entry.get("startedDateTime", "")))
        recording = Recording(Cassette(tuple(map(_exchange, begun))))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Unusable(f"is a damaged HAR file ({type(error).__name__}: {error}). Export it again.") from None
    answered = [item for item in recording.http if item.entry.reply.status]
    rounds = [item.round for item in answered if item.round]
    if not rounds:
        raise Unusable(
            "is a HAR file with no call to a model whose request's body is in it. Capture the agent's own "
            "traffic, through a proxy such as mitmproxy, and export it with content."
        )
    heard = []
    for number, round_ in enumerate(rounds, 1):
        request = round_.request()
        heard.append(Heard(_cue(f"reply {number}", round_, request), request.messages))
    cues = chosen(heard, choice, file)
    for cue in cues:
        if cue.round and cue.round.wire and cue.round.wire.ok and not cue.round.wire.body:
            raise Unusable(f"is a HAR file without the body of {cue.name}. Export it with content.")
    return cues, tuple(item.entry for item in answered if item.round is None)


def _cue(name: str, round_: Round, request: ModelRequest) -> Cue:
    question = Question.of(request.system, request.messages)
    return Cue(name, round_.reply(), {}, question, {tool.name: tool.schema for tool in request.tools}, round_)


def _exchange(entry: dict[str, Any]) -> HttpEntry:
    request, response = entry["request"], entry.get("response") or {}
    sent, content = _body(request.get("postData") or {}), response.get("content") or {}
    headers = {str(pair["name"]).lower(): str(pair["value"]) for pair in response.get("headers") or ()}
    if content.get("mimeType"):
        headers.setdefault("content-type", str(content["mimeType"]))
    method, parsed = request["method"].upper(), parse_json(sent)
    load = None if parsed is None else lambda: parsed
    reply = bodies.reply(
        method, max(0, int(response.get("status") or 0)), (*headers.items(),), _body(content)
    )
    return HttpEntry(
        None,
        StoredRequest(method, str(request["url"]), (), b"" if load else sent, load),
        replace(reply, headers=tuple(pair for pair in reply.headers if pair[0] in _KEPT_HEADERS)),
    )


def _body(content: dict[str, Any]) -> bytes:
    text: str = content.get("text") or ""
    if content.get("encoding") != "base64":
        return text.encode(errors="replace")
    # Polly.JS keeps a body that is still compressed, as a list of its chunks.
    return b"".join(map(base64.b64decode, json.loads(text) if text.startswith("[") else [text]))
