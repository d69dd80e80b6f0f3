"""A cassette as records, which both spellings and the journal hold. docs/format.md specifies them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from replay.calls import Headers, HttpReply
from replay.cassette.entries import Cassette, Entry, HttpEntry, Readings, StoredRequest, ToolEntry
from replay.cassette.exact_json import plain
from replay.cassette.parts import Link, Part, SharedBody, WholeBody
from replay.cassette.sharing import Pool

VERSION = 1
HEAD = "replay-cassette"

Record = dict[str, Any]


def records_of(cassette: Cassette) -> list[Record]:
    encoder = Encoder()
    records = [head(cassette), *encoder.run(cassette.entries, cassette.readings)]
    for branch in cassette.branches:
        records.append({"type": "branch", "faults": list(branch.faults)})
        records += encoder.run(branch.entries, branch.readings)
    return records


def head(cassette: Cassette) -> Record:
    return {"type": HEAD, "version": VERSION} | _given(
        recorded_at_s=float(cassette.recorded_at_s),
        source=cassette.source,
        scenario=cassette.scenario,
        script=cassette.script,
        standalone=cassette.standalone,
        metadata=plain(cassette.metadata),
    )


class Encoder:
    """Numbers parts and links by their content and first use, so equal cassettes give equal records."""

    def __init__(self) -> None:
        self._pool = Pool()
        self._part_ids: dict[bytes, int] = {}
        self._link_ids: dict[tuple[int, int], int] = {}
        self._known_links: dict[Link, int] = {}
        self._records: list[Record] = []

    def run(self, entries: Iterable[Entry], readings: Readings | None) -> list[Record]:
        """Their records, each after those of the parts and links that it is the first to use."""
        self._records = []
        for entry in entries:
            self._records.append(self._entry(entry))
        if readings:
            self._records.append({"type": "readings", "values": plain(readings)})
        return self._records

    def _entry(self, entry: Entry) -> Record:
        if isinstance(entry, HttpEntry):
            return {
                "type": "http",
                **_given(site=entry.site and list(entry.site)),
                "request": self._request(entry.request),
                "reply": _reply(entry.reply),
                **_given(scripted=entry.scripted, vouched=entry.vouched),
            }
        if isinstance(entry, ToolEntry):
            return {
                "type": entry.kind,
                "site": list(entry.site),
                "arguments": plain(entry.arguments),
                "outcome": plain(entry.outcome),
            } | _given(
                duration_s=_seconds(entry.duration_s),
                use_id=entry.use_id,
                effect=entry.effect,
                fault=entry.fault,
                awaited=entry.awaited,
                self_listed=entry.self_listed,
                code=entry.code,
                scripted=entry.scripted,
            )
        return {"type": entry.role, "key": entry.key, "answer": plain(entry.answer)} | _given(
            model=entry.model, input_tokens=entry.input_tokens, output_tokens=entry.output_tokens
        )

    def _request(self, request: StoredRequest) -> Record:
        record: Record = {"method": request.method, "url": request.url}
        body = request.load_json
        if body is not None and not isinstance(body, SharedBody | WholeBody):
            body = self._pool.share(body())
        if isinstance(body, SharedBody):
            record["fields"] = {key: self._field(field) for key, field in body.fields.items()}
        elif isinstance(body, WholeBody):
            record["part"] = self._part(body.part)
        return record | _given(
            body=request.body,
            length=request.length,
            size_bytes=request.size_bytes,
            digest=request.digest.hex(),
            headers=_lines(request.headers),
        )

    def _field(self, field: Any) -> Any:
        if type(field) is Part:
            return {"part": self._part(field)}
        if type(field) is Link:
            return {"link": self._link(field)}
        return field

    def _part(self, part: Part) -> int:
        number = self._part_ids.get(part.text)
        if number is None:
            number = self._part_ids[part.text] = len(self._part_ids) + 1
            self._records.append({"type": "part", "id": number, "json": part.text})
        return number

    def _link(self, end: Link) -> int:
        unknown = []
        link: Link | None = end
        while link is not None and link not in self._known_links:
            unknown.append(link)
            link = link.before
        number = self._known_links[link] if link else 0
        after, added = number, []
        for link in reversed(unknown):
            key = (number, self._part(link.part))
            if key in self._link_ids:
                after = number = self._link_ids[key]
            else:
                number = self._link_ids[key] = len(self._link_ids) + 1
                added.append(key[1])
            self._known_links[link] = number
        if added:
            self._records.append({"type": "links", "id": number, "after": after, "parts": added})
        return number


def _reply(reply: HttpReply) -> Record:
    waits_s = [_seconds(chunk.wait_s) for chunk in reply.chunks]
    failure, for_ever = reply.failure, reply.for_ever
    return {"status": int(reply.status)} | _given(
        chunks=[bytes(chunk.data) for chunk in reply.chunks],
        wait_s=_seconds(reply.wait_s),
        waits_s=waits_s if any(waits_s) else None,
        failure=failure
        and {"kind": failure.kind}
        | _given(wait_s=_seconds(failure.wait_s), message=failure.message, type_name=failure.type_name),
        closed_early=reply.closed_early,
        for_ever=for_ever and {"chunk": for_ever.data, "wait_s": _seconds(for_ever.wait_s)},
        headers=_lines(reply.headers),
    )


def _lines(headers: Headers) -> list[str]:
    return [f"{name}: {value}" for name, value in headers]


def _seconds(seconds: float) -> float | str:
    # A clock that stepped back can give a negative wait, which the reader would refuse.
    # Digits past a tenth of a millisecond are noise, and in a stream they would be most of the file.
    return "inf" if seconds == math.inf else max(0.0, round(float(seconds), 4))


def _given(**fields: Any) -> Record:
    """An optional field is left out when it is empty."""
    return {name: value for name, value in fields.items() if value}
