"""The compact spelling: a prefix, msgpack records in one zstd frame, and a checksum of both."""

from __future__ import annotations

import hashlib
import io
import itertools
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgpack
import zstandard

from replay.cassette.from_records import check_version
from replay.cassette.limits import (
    MAX_BYTES,
    MAX_CONTAINERS,
    MAX_ITEMS,
    check_size,
    damaged,
    too_deep,
    too_many,
)
from replay.cassette.to_records import VERSION, Record

MAGIC = b"\x89REPLAY\x00"
"""The NUL tells git that the file is binary, so that it never converts line ends in it."""

_PREFIX = struct.Struct(">8sHI")
_CHECKSUM_BYTES = 32
_BIG_INTEGER = 1
_SMALL_PAYLOAD_BYTES = 8 * 2**20


def write(records: Iterable[Record]) -> bytes:
    payload = pack(records)
    check_size(len(payload), "its decompressed size")
    if len(payload) > MAX_CONTAINERS:
        for _ in unpack(payload):
            pass  # Nothing is written that would be refused when it is read.
    level = 6 if len(payload) < _SMALL_PAYLOAD_BYTES else 3
    data = prefix(MAGIC) + zstandard.ZstdCompressor(level=level).compress(payload)
    return data + hashlib.sha256(data).digest()


def read(data: bytes) -> Iterator[Any]:
    start = read_prefix(data)
    covered = memoryview(data)[:-_CHECKSUM_BYTES]
    if hashlib.sha256(covered).digest() != data[-_CHECKSUM_BYTES:]:
        raise damaged("its checksum is wrong, so it was cut short or changed")
    frame = covered[start:]
    try:
        size_bytes = zstandard.get_frame_parameters(frame).content_size
        if size_bytes == zstandard.CONTENTSIZE_UNKNOWN:
            raise damaged("it does not state its decompressed size")
        check_size(size_bytes, "its decompressed size")
        return unpack(zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False))
    except zstandard.ZstdError as error:
        raise damaged(f"it can't be decompressed ({error})") from None


def prefix(magic: bytes) -> bytes:
    """It has a checksum of its own, so that damage is never taken for a newer version."""
    return _PREFIX.pack(magic, VERSION, zlib.crc32(magic + VERSION.to_bytes(2)))


def read_prefix(data: bytes) -> int:
    """Checks it, and gives the offset of what follows."""
    if len(data) < _PREFIX.size:
        raise damaged("it was cut short")
    magic, version, checksum = _PREFIX.unpack_from(data)
    if zlib.crc32(magic + version.to_bytes(2)) != checksum:
        raise damaged("the checksum of its first bytes is wrong, so it was changed")
    check_version(version)
    return _PREFIX.size


def pack(records: Iterable[Record]) -> bytes:
    packer = msgpack.Packer(default=_pack_big_integer, unicode_errors="surrogatepass", autoreset=False)
    for record in records:
        packer.pack(record)
    return bytes(packer.bytes())


def unpack(payload: bytes) -> Iterator[Any]:
    containers = itertools.count(1)

    def counted(container: Any) -> Any:
        if next(containers) > MAX_CONTAINERS:
            raise too_many()
        return container

    hook = counted if len(payload) > MAX_CONTAINERS else None
    unpacker = msgpack.Unpacker(
        io.BytesIO(payload),
        ext_hook=_unpack_big_integer,
        unicode_errors="surrogatepass",
        list_hook=hook,
        object_hook=hook,
        # Memory is set aside at once for the length that a list claims.
        max_array_len=min(len(payload), MAX_ITEMS),
        max_buffer_size=min(len(payload) + 1, MAX_BYTES),
    )
    while unpacker.tell() < len(payload):
        try:
            record = unpacker.unpack()
        except msgpack.StackError:
            raise too_deep() from None
        except (ValueError, OverflowError, MemoryError, msgpack.UnpackException) as error:
            if len(payload) > MAX_ITEMS and "max_array_len" in str(error):
                raise too_many() from None
            raise damaged("a record is not valid msgpack") from None
        yield record


def _pack_big_integer(value: Any) -> Any:
    if not isinstance(value, int):
        raise TypeError(f"a value of type {type(value).__name__} is not plain data")
    return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def _unpack_big_integer(code: int, data: bytes) -> int:
    if code != _BIG_INTEGER:
        raise ValueError("unknown extension")
    return int.from_bytes(data, signed=True)
