"""A vcrpy persister: a suite keeps its tests, and its cassettes become compact and redacted."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable
from typing import Any

from vcr.cassette import Cassette
from vcr.persisters.filesystem import CassetteNotFoundError
from vcr.request import Request

from replay.calls import HttpRequest
from replay.cassette import conversion, files, store
from replay.cassette.entries import StoredRequest
from replay.cassette.files import StrPath
from replay.cassette.foreign import reading
from replay.cassette.requests import body_of
from replay.errors import CassetteError
from replay.redaction import PLACEHOLDER, Redactor

# An older vcrpy can't be handed a cassette's metadata, and so doesn't hand it back.
_KNOWS_METADATA = hasattr(Cassette, "get_metadata")


class Persister:
    """Pass the class to `VCR.register_persister`, or call `register`.

    It writes to the path that vcrpy names, whatever the suffix, so deleting that file still records afresh.
    """

    _redact: conversion.Secrets = ()
    _extra_paths: tuple[StrPath, ...] = ()

    @classmethod
    def register(cls, vcr: Any, *, redact: conversion.Secrets = ()) -> None:
        """Also keeps pytest-recording's extra cassettes, and lets a redacted body match the real one."""
        extra_paths = tuple(getattr(vcr.persister, "extra_paths", ()))
        vcr.register_persister(type(cls.__name__, (cls,), {"_redact": redact, "_extra_paths": extra_paths}))
        for name in ("body", "raw_body"):
            vcr.register_matcher(name, _when_redacted(vcr.matchers[name], redact))

    @classmethod
    def load_cassette(cls, cassette_path: StrPath, serializer: object = None) -> tuple[Any, ...]:
        paths = dict.fromkeys(os.fspath(path) for path in (cassette_path, *cls._extra_paths))
        # A damaged file raises our error and not vcrpy's, which would let it be recorded over.
        cassettes = [store.load(path) for path in paths if os.path.exists(path)]
        if not cassettes:
            raise CassetteNotFoundError(os.fspath(cassette_path))
        entries = [entry for cassette in cassettes for entry in conversion.answered(cassette)]
        requests = [_vcr_request(entry.request) for entry in entries]
        responses = [conversion.vcr_response(entry.reply) for entry in entries]
        metadata = cassettes[0].metadata
        return (requests, responses, metadata) if metadata and _KNOWS_METADATA else (requests, responses)

    @classmethod
    def save_cassette(
        cls, cassette_path: StrPath, cassette_dict: dict[str, Any], serializer: object = None
    ) -> None:
        metadata = cassette_dict.get("metadata") or {}
        if not _KNOWS_METADATA and os.path.exists(cassette_path):
            metadata = store.load(cassette_path).metadata
        if store.is_ours(cassette_path):
            earlier = store.load(cassette_path)
            if earlier.branches or len(conversion.answered(earlier)) < len(earlier.entries):
                raise CassetteError(
                    f"{cassette_path} was not written: vcrpy would lose its tools, failures or branches. "
                    'Add to it with replay.use(mode="extend"), or give this test a cassette of its own.'
                )
        interactions = [
            {"request": {**request._to_dict(), "body": _body(request)}, "response": response}
            for request, response in zip(cassette_dict["requests"], cassette_dict["responses"], strict=True)
        ]
        with files.writing(cassette_path):
            cassette = reading.cassette_of(interactions)
        cassette = dataclasses.replace(
            cassette,
            source=f"a vcrpy suite's {cassette.source}",
            metadata=dict(metadata),
        )
        store.save(cassette_path, conversion.redacted(cassette, Redactor(cls._redact)), over_foreign=True)


def _body(request: Any) -> Any:
    body = request.body
    if hasattr(body, "read"):
        return body.read()
    if hasattr(body, "__next__"):
        return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in body)
    return bytes(body) if isinstance(body, bytearray | memoryview) else body


def _vcr_request(stored: StoredRequest) -> Any:
    headers = {name: ", ".join(values) for name, values in conversion.vcr_headers(stored.headers).items()}
    body = body_of(stored) or None
    if PLACEHOLDER.search(stored.url):
        return _RedactedRequest(stored.method, _AnySecret(stored.url), body, headers)
    return Request(stored.method, stored.url, body, headers)


class _AnySecret(str):
    """A redacted value, which is equal to whatever stands in its place: the real key, or CI's dummy."""

    def __eq__(self, other: object) -> bool:
        pattern = "[^&]*".join(map(re.escape, PLACEHOLDER.split(self)))
        return isinstance(other, str) and re.fullmatch(pattern, other) is not None

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _RedactedRequest(Request):  # type: ignore[misc]
    """vcrpy's default matchers compare paths and queries, and the live ones still hold their keys."""

    @property
    def path(self) -> str:
        return _AnySecret(super().path)

    @property
    def query(self) -> list[tuple[str, str]]:
        return [(name, _AnySecret(value)) for name, value in super().query]


def _when_redacted(matcher: Callable[[Any, Any], Any], redact: conversion.Secrets) -> Any:
    def redacted(request: Any) -> Any:
        body = _body(request)
        clean = Redactor(redact).request(
            HttpRequest(request.method, request.uri, body=body if isinstance(body, bytes) else b"")
        )
        # For no body, some clients give vcrpy None and others b"", and a cassette doesn't tell them apart.
        return Request(request.method, clean.url, clean.body or body or None, request.headers)

    def match(first: Any, second: Any) -> Any:
        try:
            if matcher(first, second) is not False:
                return True
        except AssertionError:
            pass
        return matcher(redacted(first), redacted(second))

    match.__name__ = matcher.__name__
    return match
