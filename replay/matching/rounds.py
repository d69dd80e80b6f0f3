"""One request to a model with its reply, read on demand, with server-side history rebuilt."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

from replay.calls import HttpReply, ModelReply, ModelRequest, Refusal
from replay.calls.model import Breach
from replay.wire import Dialect

_NO_REPLY = ModelReply(ending="error", error="no reply arrived")


class Round:
    def __init__(self, dialect: Dialect, load_json: Callable[[], Any], log: Rounds) -> None:
        self.dialect = dialect
        self._load_json = load_json
        self._log = log
        self._position = len(log.items)
        self._expanded: dict[str, Any] | None = None
        self._reply: ModelReply | None = None
        self.wire: HttpReply | None = None
        self.accepted = False
        """A real server took the request."""

    def read_from(self, load_json: Callable[[], Any]) -> None:
        """Once the cassette holds the request, the run lets go of its own copy."""
        self._load_json = load_json

    def sent(self) -> dict[str, Any]:
        body = self._load_json()
        return body if isinstance(body, dict) else {}

    def body(self) -> dict[str, Any]:
        """The request with its whole history."""
        chain: list[tuple[Round, dict[str, Any], Round]] = []
        step = self
        while (whole := step._expanded) is None:
            whole = step.sent()
            earlier = step.earlier(step.dialect.continues(whole))
            if earlier is None:
                break
            chain.append((step, whole, earlier))
            step = earlier
        for step, sent, earlier in reversed(chain):
            whole = step._expanded = step.dialect.expand(sent, whole, earlier.reply())
        return whole

    def earlier(self, id: str | None) -> Round | None:
        """The last round before this one whose reply, or a tool call in it, has this id."""
        return self._log.find(id, before=self._position) if id else None

    def request(self) -> ModelRequest:
        return self.dialect.read_request(self.body(), self._earlier_reply)

    def reply(self) -> ModelReply:
        if self._reply is None:
            if self.wire is None:
                return _NO_REPLY
            self._reply = self.read(self.wire)
        return self._reply

    def read(self, wire: HttpReply) -> ModelReply:
        return self.dialect.read_reply(wire, self.sent)

    def share_reply(self, other: Round) -> None:
        """Take a recorded reply, which is read once however many runs serve it."""
        self.wire, self._reply = other.wire, other.reply()

    @cached_property
    def refusals(self) -> tuple[Refusal, ...]:
        """The first breach of each rule that the request breaks."""
        continued = self.dialect.continues(self.sent())
        if continued and self.earlier(continued) is None:
            # A history that began before the recording can't be seen, so it can't be judged.
            return ()
        paused = any(round_.reply().ending == "pause" for round_ in self._log.items[: self._position])
        first: dict[Breach, Refusal] = {}
        for refusal in self.dialect.refusals(self.body(), self._earlier_reply, paused):
            first.setdefault(refusal.breach, refusal)
        return tuple(first.values())

    def _earlier_reply(self, id: str) -> ModelReply | None:
        earlier = self.earlier(id)
        return earlier.reply() if earlier else None


class Rounds:
    """Rounds in the order in which they began. Ids are indexed only when one is looked up."""

    def __init__(self) -> None:
        self.items: list[Round] = []
        self._by_id: dict[str, list[int]] = {}
        self._unread: list[int] = []
        self._lock = threading.Lock()

    def begin(self, dialect: Dialect, load_json: Callable[[], Any]) -> Round:
        with self._lock:
            round_ = Round(dialect, load_json, self)
            self._unread.append(len(self.items))
            self.items.append(round_)
        return round_

    def find(self, id: str, *, before: int) -> Round | None:
        with self._lock:
            unread, self._unread = self._unread, []
            for position in unread:
                if self.items[position].wire is None:
                    self._unread.append(position)
                    continue
                reply = self.items[position].reply()
                for known in (reply.id, *(use.id for use in reply.tool_uses)):
                    self._by_id.setdefault(known, []).append(position)
            found = max((at for at in self._by_id.get(id, ()) if at < before), default=None)
        return None if found is None else self.items[found]
