"""Makes a recorded body and its headers agree. Other recorders' headers can't be trusted."""

from __future__ import annotations

import contextlib

from replay.calls import Chunk, Headers, HttpReply, HttpRequest, header
from replay.calls.http import without
from replay.cassette.limits import Unusable, check_size, damaged
from replay.cassette.requests import parse_json
from replay.http import codings, events

_FRAMING = ("content-length", "content-encoding", "transfer-encoding")
_JSON = "application/json"
_HELD_UNMEASURED_BYTES = 8 * 2**20
_MAX_CODINGS = 3


def request(method: str, url: str, headers: Headers, body: bytes) -> HttpRequest:
    if header(headers, "content-encoding"):
        body = _decoded(headers, body)
    return HttpRequest(method.upper(), url, without(headers, _FRAMING), body)


def reply(method: str, status: int, headers: Headers, body: bytes) -> HttpReply:
    if method.upper() == "HEAD" and not body:
        # These headers describe a body that was never sent.
        return HttpReply(status, headers)
    body = _decoded(headers, body)
    headers = without(headers, _FRAMING)
    claimed = _media_type(headers)
    actual = _true_type(claimed, body)
    if actual != claimed:
        headers = (*without(headers, ("content-type",)), ("content-type", actual))
    pieces = events.split_sse(body) if actual == events.SSE else [body]
    return HttpReply(status, headers, tuple(Chunk(piece) for piece in pieces if piece))


def decompressed(coding: str, data: bytes) -> bytes:
    """Raises `Undecodable`. Large content is measured before it is held, so that a bomb takes no memory."""
    kept, size_bytes = [], 0
    for block in codings.blocks(coding, data):
        size_bytes += len(block)
        check_size(size_bytes, "its decompressed size")
        if size_bytes <= _HELD_UNMEASURED_BYTES:
            kept.append(block)
    return b"".join(kept if size_bytes <= _HELD_UNMEASURED_BYTES else codings.blocks(coding, data))


def _media_type(headers: Headers) -> str:
    """Empty if there is none, or if a filter left a word like REDACTED in its place."""
    media_type = (header(headers, "content-type") or "").partition(";")[0].strip().lower()
    return media_type if "/" in media_type else ""


def _true_type(claimed: str, body: bytes) -> str:
    if not body or claimed not in ("", _JSON, events.SSE):
        return claimed
    if (stream := events.stream_type(body)) == events.SSE:
        return events.SSE
    if claimed == _JSON or parse_json(body) is not None:
        return _JSON
    if known := claimed or stream:
        return known
    if not _is_text(body):
        return "application/octet-stream"
    return "text/html" if body[:100].lstrip().lower().startswith((b"<!doctype h", b"<html")) else "text/plain"


def _is_text(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return True


def _decoded(headers: Headers, body: bytes) -> bytes:
    named = ",".join(value for name, value in headers if name == "content-encoding").lower().split(",")
    left = [coding.strip() for coding in named if coding.strip() in codings.NAMES]
    media_type = _media_type(headers)
    expects_text = media_type.startswith("text/") or media_type.endswith(("json", "xml"))
    if media_type and not expects_text and header(headers, "content-length") not in (None, str(len(body))):
        left = left[1:]  # The recorder took it off and kept the header. What is left may be an archive.
    plain = body
    for _ in range(min(len(left), _MAX_CODINGS) if media_type and not expects_text else _MAX_CODINGS):
        is_named = bool(left)
        decoded = _decode_once(plain, left.pop() if left else "")
        if decoded is None:
            break
        plain = decoded
        # A filter may have dropped the header of an API's reply. Any other download stays an archive.
        if is_named or media_type in (_JSON, events.SSE) or _true_type("", plain) in (_JSON, events.SSE):
            body = plain
    return body


def _decode_once(body: bytes, coding: str) -> bytes | None:
    """None if the bytes are not compressed, whatever the header says."""
    if body.startswith((codings.GZIP_MAGIC, codings.ZSTD_MAGIC)):
        try:
            return decompressed("gzip" if body.startswith(codings.GZIP_MAGIC) else "zstd", body)
        except codings.Undecodable as error:
            raise damaged(f"a compressed body can't be decoded ({error})") from None
    if not body or (_is_text(body) and (not coding or body[:64].decode("latin-1").isprintable())):
        return None
    if coding == "br" and not codings.can_decode("br") and not _is_text(body):
        raise Unusable("has a body compressed with Brotli. To read it: pip install brotli")
    for guess in filter(codings.can_decode, ("deflate", "br")):
        with contextlib.suppress(codings.Undecodable):
            content = decompressed(guess, body)
            # These have no magic bytes. Unless a header names it, only text shows that a guess was right.
            if guess == coding or (content and _is_text(content)):
                return content
    return None
