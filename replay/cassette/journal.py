"""The calls of a recording that has not finished, kept beside the cassette so that a kill loses none."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import io
import struct
import time
import zlib
from pathlib import Path
from typing import Any

from replay.cassette import binary, files
from replay.cassette.entries import Cassette, Entry, Readings
from replay.cassette.from_records import cassette_of
from replay.cassette.limits import Unusable
from replay.cassette.to_records import HEAD, Encoder, Record, head
from replay.errors import CassetteError

SUFFIX = ".partial"
MAGIC = b"\x89REPLAYJ"

_FRAME = struct.Struct(">II")
_COMMITTING = "committing"


class Journal:
    """Its owner holds the cassette's lock. Not thread-safe."""

    def __init__(self, cassette_path: Path) -> None:
        self._cassette_path = cassette_path
        self._path = files.beside(cassette_path, SUFFIX)
        self._started_s = time.time()
        self._file: io.FileIO | None = None
        self._encoder: Encoder | None = None
        self._kept_bytes = 0
        """Whole frames to go on after. With none, the first frame replaces any older journal."""

    def recover(self) -> Cassette | None:
        """What an earlier recording left. New calls will be added after it."""
        try:
            data = self._path.read_bytes()
        except FileNotFoundError:
            return None
        if len(data) < len(binary.prefix(MAGIC)):
            return None
        try:
            attempts, whole_bytes = self._read(data)
            cassettes = [cassette_of(records, str(self._path)) for records in attempts]
        except Unusable as error:
            raise CassetteError(
                f"{self._path}, the journal of an unfinished recording, {error} "
                "Deleting it loses only the calls that it holds."
            ) from None
        entries = tuple(entry for cassette in cassettes for entry in cassette.entries)
        if not entries:
            return None
        self._kept_bytes = whole_bytes
        readings: Readings = {}
        for cassette in cassettes:
            _add_readings(readings, cassette.readings)
        return dataclasses.replace(cassettes[0], entries=entries, readings=readings)

    def append(self, entries: tuple[Entry, ...], readings: Readings | None) -> None:
        # After a failure the encoder has numbered parts that never reached the file, so it is dropped.
        encoder, self._encoder = self._encoder, None
        records = [] if encoder else [head(Cassette(recorded_at_s=self._started_s))]
        encoder = encoder or Encoder()
        self._write(records + encoder.run(entries, readings))
        self._encoder = encoder

    def committing(self, data: bytes) -> None:
        """If the process dies before `remove`, this mark shows that the cassette holds these calls."""
        if self._kept_bytes:
            with contextlib.suppress(OSError):
                self._write([{"type": _COMMITTING, "sha256": hashlib.sha256(data).digest()}])

    def remove(self) -> None:
        self.close()
        self._encoder, self._kept_bytes = None, 0
        self._path.unlink(missing_ok=True)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _write(self, records: list[Record]) -> None:
        payload = binary.pack(records)
        frame = _FRAME.pack(len(payload), zlib.crc32(payload)) + payload
        if not self._kept_bytes:
            data = binary.prefix(MAGIC) + frame
            files.replace(self._path, data, like=self._cassette_path, sync=False)
            self._kept_bytes = len(data)
            return
        try:
            if self._file is None:
                self._file = io.FileIO(self._path, "a")
                # Drops the half of a frame that a kill or a full disk left.
                self._file.truncate(self._kept_bytes)
            unwritten = memoryview(frame)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except BaseException:
            self.close()
            raise
        self._kept_bytes += len(frame)

    def _read(self, data: bytes) -> tuple[list[list[Any]], int]:
        """The records of each attempt at the recording, and where the whole frames end."""
        attempts: list[list[Any]] = []
        offset = binary.read_prefix(data)
        while offset + _FRAME.size <= len(data):
            size_bytes, checksum = _FRAME.unpack_from(data, offset)
            end = offset + _FRAME.size + size_bytes
            payload = data[offset + _FRAME.size : end]
            if end > len(data) or not payload or zlib.crc32(payload) != checksum:
                break
            for record in binary.unpack(payload):
                kind = record.get("type") if type(record) is dict else None
                if kind == _COMMITTING:
                    if self._cassette_has(record.get("sha256")):
                        attempts = []
                elif kind == HEAD or not attempts:
                    attempts.append([record])
                else:
                    attempts[-1].append(record)
            offset = end
        return attempts, offset

    def _cassette_has(self, sha256: object) -> bool:
        path = self._cassette_path
        return path.exists() and hashlib.sha256(path.read_bytes()).digest() == sha256


def _add_readings(readings: Readings, later: Readings) -> None:
    for name, values in later.items():
        earlier = readings.setdefault(name, [])
        # An attempt that replayed the earlier readings and then reported them again stands for both.
        if values[:1] != earlier[:1]:
            earlier.extend(values)
        elif values != earlier[: len(values)]:
            readings[name] = values
