"""A real MCP server, reached by its command. Messages go in, and come out to a function."""

from __future__ import annotations

import json
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

Json = dict[str, Any]
Hear = Callable[[Json], None]
Lost = Callable[[str], None]
"""Hears why the server can't be used, as the rest of a sentence that begins with its name."""


def is_url(words: Sequence[str]) -> bool:
    return len(words) == 1 and words[0].startswith(("http://", "https://"))


def messages_in(text: bytes) -> list[Json]:
    """Anything else, such as a line of a log, is dropped."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def line_of(message: Json) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Piped:
    """It is started by the first message."""

    def __init__(self, words: Sequence[str], hear: Hear, lost: Lost) -> None:
        self._words, self._hear, self._lost = words, hear, lost
        self._process: subprocess.Popen[bytes] | None = None
        self._closing = False

    def send(self, message: Json) -> None:
        if self._process is None:
            try:
                self._process = subprocess.Popen(self._words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            except OSError as error:
                self._lost(f"can't be started: {error.strerror}")
                return
            threading.Thread(target=self._read, args=[self._process], daemon=True).start()
        assert self._process.stdin
        with suppress(OSError):  # The reader says so.
            self._process.stdin.write(line_of(message))
            self._process.stdin.flush()

    def _read(self, process: subprocess.Popen[bytes]) -> None:
        for line in process.stdout or ():
            for message in messages_in(line):
                self._hear(message)
        status = process.wait()
        if not self._closing:
            self._lost(f"exited with status {status}")

    def close(self) -> None:
        self._closing = True
        if self._process and self._process.stdin:
            with suppress(OSError):
                self._process.stdin.close()
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                self._process.terminate()
