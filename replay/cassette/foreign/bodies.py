"""Makes a recorded body and its headers agree. Other recorders' headers can't be trusted."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import zstandard

from replay.calls import Chunk, Headers, HttpReply, HttpRequest, header
from replay.cassette import limits
from replay.cassette.limits import Unusable, check_size, damaged
from replay.cassette.requests import parse_json

GZIP = b"\x1f\x8b\x08"

_ZSTD = b"\x28\xb5\x2f\xfd"
_FRAMING = ("content-length", "content-encoding", "transfer-encoding")
_CODINGS = ("gzip", "x-gzip", "deflate", "br", "zstd")
_EVENT_STREAM = "text/event-stream"
_JSON = "application/json"
_OPENS_AN_EVENT = re.compile(rb"(?:\xef\xbb\xbf)?(?:[\r\n]|(?::|id:|retry:)[^\r\n]*+)*+(?:event|data):")
_EVENT_END = re.compile(rb"(?>\r\n|\r|\n){2,}+")
_BLOCK_BYTES = 2**20
_INPUT_BYTES = 2**10
"""Deflate makes at most about a thousand bytes of one."""
_HELD_UNMEASURED_BYTES = 8 * 2**20
_MAX_CODINGS = 3


def request(method: str, url: str, headers: Headers, body: bytes) -> HttpRequest:
    if header(headers, "content-encoding"):
        body = _decoded(headers, body)
    return HttpRequest(method.upper(), url, _without(headers, _FRAMING), body)


def reply(method: str, status: int, headers: Headers, body: bytes) -> HttpReply:
    if method.upper() == "HEAD" and not body:
        # These headers describe a body that was never sent.
        return HttpReply(status, headers)
    body = _decoded(headers, body)
    headers = _without(headers, _FRAMING)
    claimed = _media_type(headers)
    actual = _true_type(claimed, body)
    if actual != claimed:
        headers = (*_without(headers, ("content-type",)), ("content-type", actual))
    pieces = _events(body) if actual == _EVENT_STREAM else [body]
    return HttpReply(status, headers, tuple(Chunk(piece) for piece in pieces if piece))


def gunzip(data: bytes) -> bytes:
    """Raises zlib.error if it is damaged or cut short."""
    return _bounded(lambda: _inflated(data, 16 + zlib.MAX_WBITS))


def _without(headers: Headers, names: tuple[str, ...]) -> Headers:
    return tuple(pair for pair in headers if pair[0] not in names)


def _media_type(headers: Headers) -> str:
    """Empty if there is none, or if a filter left a word like REDACTED in its place."""
    media_type = (header(headers, "content-type") or "").partition(";")[0].strip().lower()
    return media_type if "/" in media_type else ""


def _true_type(claimed: str, body: bytes) -> str:
    if not body or claimed not in ("", _JSON, _EVENT_STREAM):
        return claimed
    if _OPENS_AN_EVENT.match(body):
        return _EVENT_STREAM
    if claimed == _JSON or parse_json(body) is not None:
        return _JSON
    if claimed:
        return claimed
    if len(body) >= 12 and zlib.crc32(body[:8]) == int.from_bytes(body[8:12]):
        return "application/vnd.amazon.eventstream"
    if not _is_text(body):
        return "application/octet-stream"
    return "text/html" if body[:100].lstrip().lower().startswith((b"<!doctype h", b"<html")) else "text/plain"


def _events(body: bytes) -> list[bytes]:
    ends = [match.end() for match in _EVENT_END.finditer(body)]
    return [body[start:end] for start, end in zip([0, *ends], [*ends, len(body)], strict=True)]


def _is_text(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return True


def _decoded(headers: Headers, body: bytes) -> bytes:
    named = ",".join(value for name, value in headers if name == "content-encoding").lower().split(",")
    codings = [coding.strip() for coding in named if coding.strip() in _CODINGS]
    media_type = _media_type(headers)
    expects_text = media_type.startswith("text/") or media_type.endswith(("json", "xml"))
    # A download that is itself an archive stays one: only the codings that are named come off.
    rounds = min(len(codings), _MAX_CODINGS) if media_type and not expects_text else _MAX_CODINGS
    for _ in range(rounds):
        decoded = _decode_once(body, codings.pop() if codings else "")
        if decoded is None:
            break
        body = decoded
    return body


def _decode_once(body: bytes, coding: str) -> bytes | None:
    """None if the bytes are not compressed, whatever the header says."""
    try:
        if body.startswith(GZIP):
            return gunzip(body)
        if body.startswith(_ZSTD):
            return _bounded(lambda: _unzstd(body))
    except (zlib.error, zstandard.ZstdError) as error:
        raise damaged(f"a compressed body can't be decoded ({error})") from None
    if not body or (_is_text(body) and (not coding or body[:64].decode("latin-1").isprintable())):
        return None
    # Servers send deflate both with zlib's wrapper and without.
    for window_bits in (zlib.MAX_WBITS, -zlib.MAX_WBITS) if coding == "deflate" else (zlib.MAX_WBITS,):
        with contextlib.suppress(zlib.error):
            return _bounded(functools.partial(_inflated, body, window_bits))
    return _unbrotli(body, named=coding == "br")


def _bounded(blocks: Callable[[], Iterator[bytes]]) -> bytes:
    """Large content is measured before it is held, so that a bomb takes no memory."""
    kept, size_bytes = [], 0
    for block in blocks():
        size_bytes += len(block)
        check_size(size_bytes, "its decompressed size")
        if size_bytes <= _HELD_UNMEASURED_BYTES:
            kept.append(block)
    return b"".join(kept if size_bytes <= _HELD_UNMEASURED_BYTES else blocks())


def _inflated(data: bytes, window_bits: int) -> Iterator[bytes]:
    """Raises zlib.error if it is damaged or cut short. Only gzip may have more after its first stream."""
    inflater, offset = zlib.decompressobj(window_bits), 0
    while offset < len(data):
        piece = data[offset : offset + _INPUT_BYTES]
        yield inflater.decompress(piece)
        offset += len(piece) - len(inflater.unused_data)
        if inflater.eof:
            if window_bits <= zlib.MAX_WBITS and offset < len(data):
                raise zlib.error("other bytes follow it")
            if not data.startswith(GZIP, offset):
                return
            inflater = zlib.decompressobj(window_bits)
    raise zlib.error("it was cut short")


def _unzstd(data: bytes) -> Iterator[bytes]:
    reader = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True)
    while block := reader.read(_BLOCK_BYTES):
        yield block


def _unbrotli(data: bytes, *, named: bool) -> bytes | None:
    try:
        brotli: Any = importlib.import_module("brotli")
    except ImportError:
        if named and not _is_text(data):
            raise Unusable("has a body compressed with Brotli. To read it: pip install brotli") from None
        return None
    decompressor = brotli.Decompressor()
    try:
        content: bytes = decompressor.process(data, output_buffer_limit=limits.MAX_BYTES + 1)
    except brotli.error:
        return None
    check_size(len(content), "its decompressed size")
    # Brotli has no magic bytes. Unless a header names it, only text shows that it was the right guess.
    return content if decompressor.is_finished() and (named or (content and _is_text(content))) else None
