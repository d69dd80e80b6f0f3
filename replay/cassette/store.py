"""Cassette files: loading any that we read, and writing ours without ever losing what was there."""

from __future__ import annotations

import difflib
import os
import re
import stat
import threading
from pathlib import Path

from replay.calls import HttpRequest
from replay.cassette import binary, files, journal, jsonl, limits
from replay.cassette.entries import Cassette, Entry, Readings, StoredRequest
from replay.cassette.files import StrPath
from replay.cassette.from_records import cassette_of
from replay.cassette.limits import Unusable, check_size, damaged
from replay.cassette.sharing import Pool
from replay.cassette.to_records import HEAD, records_of
from replay.errors import CassetteError

_REFORMATTED = re.compile(rb'"type"\s*:\s*"%b"' % HEAD.encode())


def load(path: StrPath) -> Cassette:
    """Ours or another recorder's, told apart by content."""
    try:
        return _parse(path, _read(path))
    except Unusable as error:
        raise CassetteError(f"{path} {error}") from None


def save(path: StrPath, cassette: Cassette, *, over_foreign: bool = False) -> None:
    """Leaves any journal alone. Only with `over_foreign` does it replace another recorder's file."""
    target = files.real(path)
    with files.writing(path):
        data = _spell(path, cassette)
        with files.Lock(target):
            _check_replaceable(path, over_foreign=over_foreign)
            files.replace(target, data)


def is_ours(path: StrPath) -> bool:
    """Whether it begins like a cassette of ours, whole or not."""
    try:
        with open(path, "rb") as file:
            start = file.read(256)
        return start.startswith(binary.MAGIC) or limits.tidied(start).startswith(jsonl.MAGIC)
    except (OSError, Unusable):
        return False


class Writer:
    """One recording's hold on a cassette, from its first call to its save. Thread-safe."""

    def __init__(self, path: StrPath, *, recover: bool) -> None:
        self._name = path
        self._path = files.real(path)
        self._mutex = threading.Lock()
        self._pool = Pool()
        self._journal = journal.Journal(self._path)
        self._closed = False
        with files.writing(path):
            self._lock = files.Lock(self._path)
            try:
                _check_replaceable(path, over_foreign=False)
                self.recovered = self._journal.recover() if recover else None
            except BaseException:
                self._lock.release()
                raise
        self._journaled = {id(entry): entry for entry in (self.recovered or Cassette()).entries}

    def store_request(self, request: HttpRequest, *, exact: bool, digest: bytes = b"") -> StoredRequest:
        with self._mutex:
            return self._pool.store(request, exact=exact, digest=digest)

    def append(self, entry: Entry, readings: Readings | None = None) -> None:
        """Once this returns, a kill can't lose the entry. A recovered entry is not added twice."""
        with self._mutex, files.writing(self._name):
            self._check_open()
            self._journal.append(() if id(entry) in self._journaled else (entry,), readings)

    def commit(self, cassette: Cassette) -> None:
        with self._mutex, files.writing(self._name):
            self._check_open()
            data = _spell(self._name, cassette)
            self._journal.committing(data)
            files.replace(self._path, data)
            self._journal.remove()
            self._journaled = {}

    def close(self) -> None:
        with self._mutex:
            if not self._closed:
                self._closed = True
                try:
                    self._journal.close()
                finally:
                    self._lock.release()

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise CassetteError(
                f"A call finished after the recording of {self._name} had ended, so it was not stored. "
                "Wait for the agent's threads and tasks before leaving the run."
            )


def _spell(path: StrPath, cassette: Cassette) -> bytes:
    spelling = jsonl if Path(path).suffix.lower() == ".jsonl" else binary
    try:
        data: bytes = spelling.write(records_of(cassette))
    except (TypeError, ValueError) as error:
        raise Unusable(f"holds something that can't be stored: {error}.") from error
    return data


def _check_replaceable(path: StrPath, *, over_foreign: bool) -> None:
    if not os.path.exists(path):
        return
    try:
        layout = load(path).layout
    except CassetteError as error:
        raise CassetteError(f"{error}\nA file that can't be read is never recorded over.") from None
    if layout != "replay" and not over_foreign:
        raise CassetteError(
            f"{path} is another recorder's cassette ({layout}), which is opened read-only. "
            "Record to a new path, or convert it first with `replay import`."
        )


def _read(path: StrPath) -> bytes:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise Unusable("is a directory, not a cassette. Name a file in it.")
        check_size(status.st_size, "its size")
        if stat.S_ISREG(status.st_mode):
            return Path(path).read_bytes()
        return _read_stream(path)
    except (FileNotFoundError, NotADirectoryError):
        raise _missing(Path(path)) from None
    except OSError as error:
        raise Unusable(f"can't be read: {error.strerror}. Check the path and its permissions.") from None


def _read_stream(path: StrPath) -> bytes:
    """A pipe, as in `replay show <(git show main:a.cassette)`, has no size to ask for."""
    data = bytearray()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            data += block
            check_size(len(data), "its size")
    return bytes(data)


def _missing(path: Path) -> Unusable:
    if os.path.exists(files.beside(files.real(path), journal.SUFFIX)):
        return Unusable(
            "does not exist, but a recording of it was begun and not finished. Run again with "
            'mode="extend" (pytest --replay-mode=extend) to keep its calls and record the rest.'
        )
    try:
        # Without suffixes, which would make every name look like every other.
        names = {Path(name).stem: name for name in sorted(os.listdir(path.parent)) if name != path.name}
    except OSError:
        names = {}
    close = difflib.get_close_matches(path.stem, names, n=1, cutoff=0.8)
    nearest = f" Did you mean {names[close[0]]!r}?" if close else ""
    return Unusable(
        f'does not exist.{nearest} Record it: run once with mode="record" (pytest --replay-mode=record, '
        "or REPLAY_MODE=record), or for a scenario, `replay record`."
    )


def _parse(path: StrPath, data: bytes) -> Cassette:
    if data.startswith(journal.MAGIC):
        raise Unusable(
            "is the journal of an unfinished recording, not a cassette. "
            f'Open the path without {journal.SUFFIX!r}, with mode="extend".'
        )
    if data and binary.MAGIC.startswith(data[: len(binary.MAGIC)]):
        try:
            return cassette_of(binary.read(data), str(path))
        except Unusable:
            limits.refuse_conflict(data)
            raise
    lines = limits.tidied(data)
    limits.refuse_placeholder(lines)
    if jsonl.MAGIC.startswith(lines[: len(jsonl.MAGIC)]):
        limits.refuse_conflict(lines)
        return cassette_of(jsonl.read(lines), str(path))
    if _REFORMATTED.search(lines, 0, 1024):
        limits.refuse_conflict(lines)
        raise damaged("it was edited or reformatted, and a text cassette must stay as it was written")

    # Replaying our own files shouldn't pay for importing the other readers.
    from replay.cassette import foreign

    cassette = foreign.read(path, data)
    if cassette is None:
        raise Unusable(
            "is not a cassette, or its first bytes are damaged. The layouts that replay reads are its own "
            f"(.cassette and .jsonl), {foreign.LAYOUTS}. Check the path, or restore the file."
        )
    return cassette
