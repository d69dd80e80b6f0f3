"""Bodies as they are stored, and the headers that go with them: no compression, no random boundary."""

from __future__ import annotations

import base64
import contextlib
import importlib
import importlib.util
import re
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from replay.calls.http import Headers, HttpReply, HttpRequest, header

WAS_GZIPPED = "x-replay-was-gzipped"
"""Marks a reply to a client that leaves decompression to its caller, who may do it without looking."""

_GZIP_WBITS = zlib.MAX_WBITS | 16
_BOUNDARY = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)
_FIXED_BOUNDARY = "replay-boundary"
_FRAMING = frozenset({"content-length", "transfer-encoding", WAS_GZIPPED})

Decode = Callable[[bytes], bytes]


def _gunzip() -> Decode:
    member = zlib.decompressobj(_GZIP_WBITS)

    def decode(data: bytes) -> bytes:
        nonlocal member
        parts = []
        while data:
            if member.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                member = zlib.decompressobj(_GZIP_WBITS)
            parts.append(member.decompress(data))
            data = member.unused_data
        return b"".join(parts)

    return decode


def _inflate() -> Decode:
    stream = None

    def decode(data: bytes) -> bytes:
        nonlocal stream
        if stream is None and data:
            # Servers send "deflate" both with zlib's header and without.
            stream = zlib.decompressobj(zlib.MAX_WBITS if data[0] & 0x0F == 8 else -zlib.MAX_WBITS)
        return stream.decompress(data) if stream else b""

    return decode


def _unzstd() -> Decode:
    import zstandard

    return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress


def _unbrotli() -> Decode:
    decode: Decode = importlib.import_module(_brotli_module()).Decompressor().process
    return decode


@cache
def _brotli_module() -> str:
    return next((name for name in ("brotli", "brotlicffi") if importlib.util.find_spec(name)), "")


_DECODERS = {"gzip": _gunzip, "x-gzip": _gunzip, "deflate": _inflate, "zstd": _unzstd, "br": _unbrotli}


def _codings(headers: Headers) -> list[str]:
    """In the order that they are taken off. Empty if one is unknown: such a body is kept as it came."""
    value = header(headers, "content-encoding")
    if value is None:
        return []
    names = [name.strip() for name in reversed(value.lower().split(",")) if name.strip() != "identity"]
    known = all(name in _DECODERS and (name != "br" or _brotli_module()) for name in names)
    return names if known else []


def decoding(headers: Headers) -> tuple[Headers, Decode | None]:
    """The headers of the decoded body, and what decodes it piece by piece, if anything must."""
    stages = [_DECODERS[name]() for name in _codings(headers)]
    if not stages:
        return headers, None

    def decode(data: bytes) -> bytes:
        for stage in stages:
            data = stage(data) if data else data
        return data

    return _without(headers, {"content-encoding", "content-length"}), decode


def _without(headers: Headers, names: set[str] | frozenset[str]) -> Headers:
    return tuple([pair for pair in headers if pair[0] not in names])


def reported(method: str, url: str, headers: Headers, body: bytes, timeout_s: float | None) -> HttpRequest:
    """The request as the run sees it, the same each time that the program makes it."""
    plain_headers, decode = decoding(headers)
    if decode:
        # Each codec has its own error class. A body that is not what it claims is kept as it is.
        with contextlib.suppress(Exception):
            headers, body = plain_headers, decode(body)
    kind = header(headers, "content-type") or ""
    if kind[:10].lower() == "multipart/" and (found := _BOUNDARY.search(kind)):
        body = body.replace(f"--{found[1]}".encode("latin-1", "replace"), f"--{_FIXED_BOUNDARY}".encode())
        fixed = kind[: found.start(1)] + _FIXED_BOUNDARY + kind[found.end(1) :]
        headers = (*_without(headers, {"content-type", "content-length"}), ("content-type", fixed))
    return HttpRequest(method, url, headers, body, timeout_s)


def has_body(method: str, status: int) -> bool:
    return method != "HEAD" and status not in (204, 304) and status >= 200


def served_headers(reply: HttpReply, method: str) -> Headers:
    """Headers that agree with the bytes served, which redaction or a fault may have changed."""
    if not has_body(method, reply.status):
        return reply.headers
    size = sum([len(chunk.data) for chunk in reply.chunks])
    promised = header(reply.headers, "content-length")
    dropped = _FRAMING | {"content-encoding"} if _codings(reply.headers) else _FRAMING
    headers = _without(reply.headers, dropped)
    if reply.failure or reply.closed_early or reply.for_ever:
        if promised and promised.isdecimal() and int(promised) > size and not reply.for_ever:
            return (*headers, ("content-length", promised))
    elif promised is not None or not (len(reply.chunks) > 1 or header(reply.headers, "transfer-encoding")):
        return (*headers, ("content-length", str(size)))
    return (*headers, ("transfer-encoding", "chunked"))


def with_checksums(headers: Headers, reply: HttpReply) -> Headers:
    """Brings the checksums that botocore verifies up to date with the body."""
    if not any(name.startswith(("x-amz-crc32", "x-amz-checksum-")) for name, _ in headers):
        return headers
    if not reply.chunks or reply.failure or reply.closed_early:
        return headers
    crc = zlib.crc32(reply.body)
    fresh = {"x-amz-crc32": str(crc), "x-amz-checksum-crc32": base64.b64encode(crc.to_bytes(4)).decode()}
    # A value with a dash sums the parts of an upload, and nothing verifies it.
    return tuple((name, value if "-" in value else fresh.get(name, value)) for name, value in headers)


def gzipped(reply: HttpReply) -> HttpReply:
    """A reply compressed again, for the caller who expects to decompress it."""
    packer = zlib.compressobj(wbits=_GZIP_WBITS)
    parts = [packer.compress(chunk.data) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in reply.chunks]
    if parts and not (reply.failure or reply.closed_early or reply.for_ever):
        parts[-1] += packer.flush()
    chunks = tuple(chunk._replace(data=part) for chunk, part in zip(reply.chunks, parts, strict=True))
    return replace(reply, chunks=chunks)
