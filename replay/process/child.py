"""One process under its keeper: its start, its output and its end."""

from __future__ import annotations

import marshal
import os
import selectors
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from replay.errors import ReplayError, UsageError

MOST_OUTPUT_BYTES = 16 * 2**20
_KEPT_ERROR_BYTES = 2**16
_KEEPER = str(Path(__file__).with_name("keeper.py"))
_REPORT_BYTES = 8192
"""As in the keeper, which can't be imported on every system."""
_ENDING_S = 10.0


class NoNamespaces(Exception):
    """This system gives none to this user. Nothing was started."""


@dataclass(frozen=True, kw_only=True)
class Orders:
    """What the keeper is told."""

    program: str
    arguments: Sequence[str]
    env: Mapping[str, str]
    folder: str
    runs: str
    address: str
    layers: tuple[str, str] | None = None
    """The overlay's folder of changes, and its work folder. None: it has no overlay."""
    port: int = 0
    """The only one that the child can reach. 0: it keeps the network."""


class Child:
    def __init__(self, keeper: subprocess.Popen[bytes], control: socket.socket) -> None:
        self._keeper, self._control = keeper, control
        self.output, self.errors = bytearray(), bytearray()
        """Standard output, and the end of standard error."""
        self.status: int | None = None
        """Negative if a signal ended it."""
        self.listener: socket.socket | None = None
        self.uncovered = ""
        """Why its folder is not a throw-away copy, if that was asked for."""
        self._pipes = selectors.DefaultSelector()

    def begin(self, orders: Orders) -> None:
        assert self._keeper.stdout and self._keeper.stderr
        self._pipes.register(self._keeper.stdout, selectors.EVENT_READ, self.output)
        self._pipes.register(self._keeper.stderr, selectors.EVENT_READ, self.errors)
        self._control.sendall(marshal.dumps(vars(orders)))
        report = self._report()
        if "no_namespaces" in report:
            raise NoNamespaces(report["no_namespaces"])
        if "not_started" in report:
            raise UsageError(
                f"The command {orders.arguments[0]!r} can't be started: {report['not_started']}. "
                "If it is a script, put its interpreter before it."
            )
        self.uncovered = report["uncovered"]
        self._pipes.register(self._control, selectors.EVENT_READ)

    def read(self, wait_s: float) -> None:
        """Takes what has come, waiting so long for something. After the exit it takes all that is left."""
        events = self._pipes.select(wait_s)
        if any(key.data is None for key, _ in events):
            self.status = self._report()["status"]
            self._pipes.unregister(self._control)
            while not self.floods and (events := self._pipes.select(0)):
                self._take(events)
        else:
            self._take(events)

    def _take(self, events: list[tuple[selectors.SelectorKey, int]]) -> None:
        for key, _ in events:
            if data := os.read(key.fd, 2**16):
                key.data.extend(data)
            else:
                self._pipes.unregister(key.fileobj)
        del self.errors[:-_KEPT_ERROR_BYTES]

    @property
    def floods(self) -> bool:
        return len(self.output) > MOST_OUTPUT_BYTES

    def interrupt(self) -> None:
        """As Ctrl-C does."""
        with suppress(OSError):
            self._control.send(b"!")

    def _report(self) -> dict[str, Any]:
        received = b""
        while len(received) < _REPORT_BYTES:
            data, descriptors, _, _ = socket.recv_fds(self._control, _REPORT_BYTES - len(received), 1)
            for descriptor in descriptors:
                self.listener = socket.socket(fileno=descriptor)
            if not data:
                self._take([event for event in self._pipes.select(0) if event[0].data is not None])
                said = self.errors.decode(errors="replace").strip()[-400:]
                raise ReplayError(f"The process that watches over the command was ended. {said}".strip())
            received += data
        report: dict[str, Any] = marshal.loads(received)
        return report

    def close(self) -> None:
        self.kill()
        self._pipes.close()

    def kill(self) -> None:
        """With all that it started, and waits until they are gone. From any thread."""
        # A process that was forked meanwhile holds the socket too, so closing it would not be enough.
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        try:
            self._keeper.wait(_ENDING_S)
        except subprocess.TimeoutExpired:
            self._keeper.kill()


@contextmanager
def started(orders: Orders, input: bytes) -> Iterator[Child]:
    with ExitStack() as stack:
        ours, theirs = socket.socketpair()
        stack.enter_context(ours)
        with theirs, _holding(input) as stdin:
            keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, str(theirs.fileno())],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        child = Child(stack.enter_context(keeper), ours)
        stack.callback(child.close)
        child.begin(orders)
        yield child


@contextmanager
def _holding(data: bytes) -> Iterator[IO[bytes]]:
    """A file and not a pipe, which would block on a child that reads none of it."""
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file


def changed_files(changes: Path) -> tuple[str, ...]:
    """What an overlay's upper layer says was made, written to or removed."""
    found = []
    for parent, folders, files in os.walk(changes):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        found += [(Path(parent) / name).relative_to(changes).as_posix() for name in (*files, *links)]
    return tuple(sorted(found))
