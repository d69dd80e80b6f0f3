"""Import and export. Whatever is written here is redacted first."""

from __future__ import annotations

import dataclasses
import http
import re
from collections.abc import Sequence
from typing import Any

import yaml

from replay.calls import Headers, HttpReply, header
from replay.cassette import files, redacting, store
from replay.cassette.entries import Cassette, HttpEntry, RemarkEntry, ToolEntry
from replay.cassette.files import StrPath
from replay.cassette.requests import body_of
from replay.errors import CassetteError
from replay.redaction import PLACEHOLDER, Redactor

Secrets = Sequence[str | re.Pattern[str]]

_PHRASES = {status.value: status.phrase for status in http.HTTPStatus}


def convert(source: StrPath, target: StrPath, redact: Secrets = ()) -> Cassette:
    """Writes any cassette that we read as one of ours, and gives what was written."""
    cassette = redacted(store.load(source), Redactor(redact))
    store.save(target, cassette)
    return cassette


def redacted(cassette: Cassette, redactor: Redactor) -> Cassette:
    return dataclasses.replace(redacting.redacted(cassette, redactor), layout="replay")


def export_vcr(cassette: Cassette, path: StrPath, redact: Secrets = ()) -> list[str]:
    """Writes the clean run's HTTP calls as vcrpy's YAML. Gives a phrase for each thing that was lost."""
    if store.is_ours(path):
        raise CassetteError(f"{path} is a replay cassette, which an export won't replace. Name a .yaml file.")
    cassette = redacted(cassette, Redactor(redact))
    document: dict[str, Any] = {"interactions": [_interaction(e) for e in answered(cassette)], "version": 1}
    if cassette.metadata:
        document["metadata"] = cassette.metadata
    # In ASCII, because vcrpy reads the file in the locale's encoding.
    data = yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), encoding="utf-8")
    target = files.real(path)
    with files.writing(path), files.Lock(target):
        files.replace(target, data)
    return _lost(cassette)


def answered(cassette: Cassette) -> list[HttpEntry]:
    """The calls that vcrpy can replay: it has no way to keep a failure."""
    return [e for e in cassette.entries if isinstance(e, HttpEntry) and e.reply.failure is None]


def vcr_response(reply: HttpReply) -> dict[str, Any]:
    body = reply.body
    headers = vcr_headers(reply.headers)
    if body and "content-length" in headers:
        headers["content-length"] = [str(len(body))]
    return {
        "status": {"code": reply.status, "message": _PHRASES.get(reply.status, "")},
        "headers": headers,
        "body": {"string": body},
    }


def vcr_headers(headers: Headers) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, value in headers:
        # Bodies are stored decoded, and YAML can't hold a lone surrogate.
        if name not in ("content-encoding", "transfer-encoding"):
            grouped.setdefault(name, []).append(value.encode("utf-8", "replace").decode())
    return grouped


def _interaction(entry: HttpEntry) -> dict[str, Any]:
    request, response = entry.request, vcr_response(entry.reply)
    response["body"]["string"] = _readable(response["body"]["string"])
    return {
        "request": {
            "method": request.method,
            "uri": request.url,
            "headers": vcr_headers(request.headers),
            "body": _readable(body_of(request)) or _no_body(request.headers),
        },
        "response": response,
    }


def _no_body(headers: Headers) -> str | None:
    """vcrpy's body matchers tell the two apart. It sees "" from httpx, and None from other clients."""
    by_sdk = header(headers, "x-stainless-lang") is not None
    return "" if by_sdk or "httpx" in (header(headers, "user-agent") or "") else None


def _readable(body: bytes) -> str | bytes:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return body


def _lost(cassette: Cassette) -> list[str]:
    calls = [entry for entry in cassette.entries if isinstance(entry, HttpEntry)]
    kinds = [entry.kind for entry in cassette.entries if isinstance(entry, ToolEntry)]
    counts = (
        (kinds.count("tool"), "tool call", "tool calls", "under vcrpy, tools run for real"),
        (kinds.count("approval"), "approval", "approvals", "under vcrpy, they are asked for real"),
        (len(calls) - len(answered(cassette)), "failed call", "failed calls", "vcrpy keeps only answers"),
        (len(cassette.branches), "branch", "branches", "only the clean run is exported"),
        (
            sum(isinstance(entry, RemarkEntry) for entry in cassette.entries),
            "reply of the judge or the simulated user",
            "replies of the judge or the simulated user",
            "they are not stored as HTTP",
        ),
        (
            sum(map(len, cassette.readings.values())),
            "reading of the clock or entropy",
            "readings of the clock or entropy",
            "requests that hold them won't match on body",
        ),
        (
            sum(PLACEHOLDER.search(entry.request.url) is not None for entry in answered(cassette)),
            "URL's secret",
            "URLs' secrets",
            "match on method, host and path, not on query",
        ),
    )
    return [f"{count} {one if count == 1 else many} ({why})" for count, one, many, why in counts if count]
