"""Content codings. Bodies are stored with none, so each is taken off as it arrives or as a file is read."""

from __future__ import annotations

import importlib
import importlib.util
import io
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from replay.calls.http import Headers, HttpReply, header, without

NAMES = ("gzip", "x-gzip", "deflate", "br", "zstd")
GZIP_MAGIC = b"\x1f\x8b\x08"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

Decode = Callable[[bytes], bytes]

_GZIP_WBITS = zlib.MAX_WBITS | 16
_BLOCK_BYTES = 2**20
_INPUT_BYTES = 2**10
"""Deflate makes at most about a thousand bytes of one."""


class Undecodable(Exception):
    """The bytes are not in that coding, or are damaged or cut short."""


def decoding(headers: Headers) -> tuple[Headers, Decode | None]:
    """The headers of the decoded body, and what decodes it piece by piece, if anything must."""
    stages = [_decoder(name) for name in named(headers)]
    if not stages:
        return headers, None

    def decode(data: bytes) -> bytes:
        for stage in stages:
            data = stage(data) if data else data
        return data

    return without(headers, ("content-encoding", "content-length")), decode


def named(headers: Headers) -> list[str]:
    """In the order that they are taken off. Empty if one is unknown: such a body is kept as it came."""
    value = header(headers, "content-encoding")
    if value is None:
        return []
    names = [name.strip() for name in reversed(value.lower().split(",")) if name.strip() != "identity"]
    return names if all(map(can_decode, names)) else []


def can_decode(coding: str) -> bool:
    return coding in NAMES and (coding != "br" or _brotli() is not None)


def blocks(coding: str, data: bytes) -> Iterator[bytes]:
    """A whole body, decoded in blocks of about a megabyte, so that the caller can give up on a bomb."""
    if coding == "zstd":
        return _zstd_blocks(data)
    return _brotli_blocks(data) if coding == "br" else _inflated_blocks(coding, data)


def gzipped(reply: HttpReply) -> HttpReply:
    """A reply compressed again, for the caller who expects to decompress it."""
    packer = zlib.compressobj(wbits=_GZIP_WBITS)
    parts = [packer.compress(chunk.data) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in reply.chunks]
    if parts and not (reply.failure or reply.closed_early or reply.for_ever):
        parts[-1] += packer.flush()
    chunks = tuple(chunk._replace(data=part) for chunk, part in zip(reply.chunks, parts, strict=True))
    return replace(reply, chunks=chunks)


def _decoder(coding: str) -> Decode:
    decode: Decode
    if coding == "zstd":
        import zstandard

        decode = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    else:
        decode = _brotli().Decompressor().process if coding == "br" else _Inflater(coding).feed
    return decode


class _Inflater:
    """Gzip or deflate. Only gzip may go on with another member after its first."""

    def __init__(self, coding: str) -> None:
        self._gzip = coding != "deflate"
        self._stream: Any = None
        self.trailing = False
        """Bytes came after the end that open no member."""

    @property
    def ended(self) -> bool:
        return self._stream is not None and self._stream.eof

    def feed(self, data: bytes) -> bytes:
        parts = []
        while data and not self.trailing:
            if self.ended:
                if self._gzip and not (data := data.lstrip(b"\0")):
                    break
                if not (self._gzip and GZIP_MAGIC.startswith(data[: len(GZIP_MAGIC)])):
                    self.trailing = True
                    break
            if self._stream is None or self.ended:
                # Servers send "deflate" both with zlib's header and without.
                deflate = zlib.MAX_WBITS if data[0] & 0x0F == 8 else -zlib.MAX_WBITS
                self._stream = zlib.decompressobj(_GZIP_WBITS if self._gzip else deflate)
            parts.append(self._stream.decompress(data))
            data = self._stream.unused_data
        return b"".join(parts)


def _inflated_blocks(coding: str, data: bytes) -> Iterator[bytes]:
    inflater = _Inflater(coding)
    try:
        for start in range(0, len(data), _INPUT_BYTES):
            yield inflater.feed(data[start : start + _INPUT_BYTES])
    except zlib.error as error:
        raise Undecodable(str(error)) from None
    if not inflater.ended:
        raise Undecodable("it was cut short")
    if inflater.trailing and coding == "deflate":
        raise Undecodable("other bytes follow it")


def _zstd_blocks(data: bytes) -> Iterator[bytes]:
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True)
    try:
        while block := reader.read(_BLOCK_BYTES):
            yield block
    except zstandard.ZstdError as error:
        raise Undecodable(str(error)) from None


def _brotli_blocks(data: bytes) -> Iterator[bytes]:
    decompressor = _brotli().Decompressor()
    try:
        while block := decompressor.process(data, output_buffer_limit=_BLOCK_BYTES):
            yield block
            data = b""
    except _brotli().error as error:
        raise Undecodable(str(error)) from None
    if not decompressor.is_finished():
        raise Undecodable("it was cut short")


@cache
def _brotli() -> Any:
    """None if neither library is installed."""
    found = [name for name in ("brotli", "brotlicffi") if importlib.util.find_spec(name)]
    return importlib.import_module(found[0]) if found else None
