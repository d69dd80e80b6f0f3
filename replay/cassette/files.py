"""The file system's side of writing: a lock, and a replacement that is all or nothing."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from replay.cassette.limits import Unusable
from replay.errors import CassetteError

StrPath = str | os.PathLike[str]

_NAME_BYTES = 255
_LOCK_ATTEMPTS = 20


def real(path: StrPath) -> Path:
    """Absolute, and through symbolic links: a link stays a link, and every name shares one lock."""
    return Path(os.path.realpath(path))


def beside(path: Path, suffix: str) -> Path:
    name = os.fsencode(path.name)
    if len(name) + len(suffix) > _NAME_BYTES:
        return path.with_name(hashlib.sha256(name).hexdigest() + suffix)
    return path.with_name(path.name + suffix)


@contextlib.contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turns whatever keeps a file from being written into an error that names it."""
    try:
        yield
    except Unusable as error:
        raise CassetteError(f"{path} was not written, because the recording {error}") from None
    except OSError as error:
        raise CassetteError(
            f"{path} can't be written: {error.strerror or error}. What was already there is unchanged. "
            "Check the free space and the folder's permissions, then try again."
        ) from error


def replace(path: Path, data: bytes, *, like: Path | None = None, sync: bool = True) -> None:
    """The caller holds the lock, so one temporary name does, and kills can't pile such files up.

    The file keeps its permissions, or takes those of `like`.
    """
    temporary = beside(path, ".tmp")
    try:
        temporary.unlink(missing_ok=True)
        with temporary.open("xb") as file:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                mode = stat.S_IMODE((like or path).stat().st_mode)
                temporary.chmod(mode | stat.S_IWUSR if like else mode)
            file.write(data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    if sync:
        # Makes the new name durable too. Windows and some network file systems can't.
        with contextlib.suppress(OSError):
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


class Lock:
    """Held from its making until `release`, or until the process dies."""

    def __init__(self, path: Path) -> None:
        # Slow to import, and replay never needs it.
        import filelock

        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = beside(path, ".lock")
        self._owner = os.getpid()
        self._lock = filelock.FileLock(self._path, timeout=0, thread_local=False)
        with contextlib.suppress(filelock.Timeout):
            if any(self._acquire() for _ in range(_LOCK_ATTEMPTS)):
                return
        raise CassetteError(
            f"{path} is being recorded by another run or process, which holds its lock. "
            "Wait for that to finish, or give each test a cassette of its own."
        )

    def _acquire(self) -> bool:
        """False if the last holder removed the file meanwhile: a lock on that file keeps nobody out."""
        with self._path.open("ab") as witness:
            self._lock.acquire()
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(witness.fileno()), self._path.stat()):
                    return True
        self._lock.release()
        return False

    def release(self) -> None:
        if os.getpid() != self._owner:
            return  # A forked worker is unwinding, and its parent is still recording.
        # Removed while it is still held. Windows refuses that, but there filelock removes it afterwards.
        with contextlib.suppress(OSError):
            self._path.unlink()
        self._lock.release()

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        self.release()
