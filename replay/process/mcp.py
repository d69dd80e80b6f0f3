"""The run's side of a child's MCP servers: `tools/call` is a tool call, and any other request is plumbing."""

from __future__ import annotations

import json
import math
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from replay.calls import Hangs, Outcome, Raised, Returned, ToolInfo, ToolSpec
from replay.calls.http import without
from replay.calls.tools import ConnectionLost, Transport
from replay.errors import Halt, UsageError
from replay.host import ToolExchange
from replay.host.mcp import MOST_PAGES, Envelope, plumbing_of, stamp_of, tool_info
from replay.process.posted import Posted
from replay.process.relay import label_of
from replay.process.remote import Hear, Json, line_of, messages_in
from replay.process.run import ChildRun
from replay.process.server import Caller, Incoming

Named = Mapping[str, Mapping[str, Any]]
"""The options that `tools=` gives for each name."""
HasLeft = Callable[[], bool]


_POLL_S = 0.05
_OWN_HEADERS = ("mcp-session-id", "mcp-protocol-version", "mcp-method", "mcp-name")


class _Left(Exception):
    """The client no longer waits for the reply."""


@dataclass(eq=False)
class _Tool:
    entry: Json
    """In its server's listing."""
    transport: Transport
    offered_as: str | None = None
    """The model's name for it, once a request has shown that."""

    @property
    def name(self) -> str:
        return str(self.entry["name"])


class Servers:
    """Those of one run."""

    def __init__(self, run: ChildRun, named: Named) -> None:
        self.run, self._named = run, named
        self._tools: dict[tuple[str, str], _Tool] = {}
        self._urls: list[str] = []
        self._fronts: dict[str, tuple[_Session, Posted]] = {}
        self._labels: dict[str, str] = {}

    # Names

    @property
    def unnamed(self) -> list[_Tool]:
        return [tool for tool in list(self._tools.values()) if tool.offered_as is None]

    def offered(self, specs: Iterable[ToolSpec]) -> None:
        """A client may put its server's name before a tool's. The description shows that it is the same."""
        with self.run.lock:
            taken = {tool.offered_as for tool in self._tools.values()}
            free = sorted((spec for spec in specs if spec.name not in taken), key=lambda spec: len(spec.name))
            for tool in sorted(self.unnamed, key=lambda tool: -len(tool.name)):
                if spec := next((spec for spec in free if _is_offer_of(spec, tool.entry)), None):
                    free.remove(spec)
                    tool.offered_as = spec.name
                    self.run.declare(self.info(tool))

    def options(self, tool: _Tool) -> Mapping[str, Any]:
        return self._named.get(tool.offered_as or "") or self._named.get(tool.name, {})

    def info(self, tool: _Tool) -> ToolInfo:
        return tool_info(tool.offered_as or tool.name, tool.entry, self.options(tool), tool.transport)

    def unmet(self) -> list[str]:
        """The names in `tools=` that no server has listed."""
        met = {name for tool in self._tools.values() for name in (tool.name, tool.offered_as)}
        return [name for name in self._named if name not in met]

    def tool(self, label: str, entry: Json, transport: Transport) -> _Tool:
        """The same one when a server is started again, as it is for each message."""
        with self.run.lock:
            return self._tools.setdefault((label, str(entry["name"])), _Tool(entry, transport))

    def _label(self, given: str) -> str:
        """A server whose command has changed is the recorded one, if there is only one to be."""
        with self.run.lock:
            tools = self.run.setup.recording.tools
            calls = (call for name, calls in tools.items() if name.startswith("mcp:") for call in calls)
            recorded = {call.arguments.get("server") for call in calls}
            is_the_one = len(recorded) == 1 and not self._labels and not self.run.policy.live
            return self._labels.setdefault(given, recorded.pop() if is_the_one else given)

    # The two ways in

    def relay(self, connection: socket.socket, refuse: Callable[[BaseException], str]) -> None:
        """Until the client has had its replies. `refuse` hears what ends the run, and says what to reply."""
        sending, gone, working = threading.Lock(), threading.Event(), set[threading.Thread]()

        def send(kind: bytes, message: Json) -> None:
            with sending, suppress(OSError):
                connection.sendall(kind + line_of(message))

        def answer(message: Json) -> None:
            try:
                if reply := session.answer(message, gone.is_set):
                    send(b"c", reply)
            except ConnectionLost:
                end_after([])
            except (Halt, Exception) as error:
                if (said := refuse(error)) and "id" in message:
                    send(b"c", _failure(message["id"], {"code": -32603, "message": f"replay: {said}"}))

        def end_after(threads: list[threading.Thread]) -> None:
            for thread in threads:
                thread.join()
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)

        with connection.makefile("rb") as lines:
            try:
                for kind, message in ((line[:1], each) for line in lines for each in messages_in(line[1:])):
                    if kind == b"n":
                        label = self._label(message["name"])
                        session = _Session(self, label, "stdio", partial(send, b"s"), partial(send, b"c"))
                    elif kind == b"s":
                        session.hear(message)
                    elif kind == b"x":
                        session.lost(message["why"])
                    elif kind == b"e":
                        threading.Thread(target=end_after, args=[list(working)], daemon=True).start()
                    elif "method" in message and "id" in message:
                        working = {thread for thread in working if thread.is_alive()}
                        working.add(thread := threading.Thread(target=answer, args=[message], daemon=True))
                        thread.start()
                    else:
                        answer(message)
            finally:
                gone.set()

    def number(self, url: str) -> int:
        """Under which the gateway stands in front of this URL."""
        if url not in self._urls:
            self._urls.append(url)
        return self._urls.index(url) + 1

    def post(self, number: str, caller: Caller, request: Incoming) -> None:
        """Streamable HTTP, with each reply as plain JSON."""
        urls = {str(index): url for index, url in enumerate(self._urls, 1)}
        messages = messages_in(request.body)
        if (url := urls.get(number.strip("/"))) is None or request.method != "POST" or len(messages) != 1:
            return caller.reply(404 if url is None else 405 if request.method != "POST" else 400)
        with self.run.lock:
            if url not in self._fronts:
                self._fronts[url] = self._front(url)
            session, server = self._fronts[url]
            server.headers = without(request.headers, _OWN_HEADERS)
        try:
            reply = session.answer(messages[0], caller.has_left)
        except ConnectionLost:
            return caller.hang_up(reset=True)
        return caller.reply(200, line_of(reply)) if reply else caller.reply(202)

    def _front(self, url: str) -> tuple[_Session, Posted]:
        def unasked(message: Json) -> None:
            if "id" in message:
                server.send(_failure(message["id"], {"code": -32601, "message": "Method not found"}))

        server = Posted(url, lambda message: session.hear(message), lambda why: session.lost(why))
        session = _Session(self, self._label(label_of([url])), "http", server.send, unasked)
        return session, server


def _is_offer_of(spec: ToolSpec, tool: Json) -> bool:
    name, description = (_letters(str(tool.get(key) or "")) for key in ("name", "description"))
    if spec.name == tool["name"]:
        return True
    if not _letters(spec.name).endswith(name) or description[:200] not in _letters(spec.description):
        return False
    return set(spec.schema.get("properties", ())) >= set(
        (tool.get("inputSchema") or {}).get("properties", ())
    )


def _letters(text: str) -> str:
    """Clients replace what a provider does not allow in a name."""
    return "".join(filter(str.isalnum, text))


def _failure(id: object, error: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": error}


class _Session:
    """One client's connection to one server. An error of the protocol is a `RuntimeError` of its JSON."""

    def __init__(
        self, servers: Servers, label: str, transport: Transport, to_server: Hear, to_client: Hear
    ) -> None:
        self._servers, self._run, self._label = servers, servers.run, label
        self._transport, self._to_server, self._to_client = transport, to_server, to_client
        self._tools: dict[str, _Tool] = {}
        self._has_all_pages = False
        self._stamp: Json = {}
        self._ids = count(1)
        self._asked: dict[int, Future[Json]] = {}
        self._cancelled: set[str] = set()
        self._owed: list[Json] = []
        """A handshake that was replayed. The server needs it before a first live request."""
        self._paying, self._listing = threading.Lock(), threading.Lock()

    # From the server

    def hear(self, message: Json) -> None:
        if "method" in message:
            self._to_client(message)
        elif isinstance(id := message.get("id"), int) and (asked := self._asked.pop(id, None)):
            asked.set_result(message)

    def lost(self, why: str) -> None:
        self._run.give_up(UsageError(f"The MCP server {self._label!r} {why}. Correct that and run again."))

    # From the client

    def answer(self, message: Json, has_left: HasLeft) -> Json | None:
        method, id = message.get("method"), message.get("id")
        params = message["params"] if isinstance(message.get("params"), dict) else {}
        if method == "notifications/cancelled":
            self._cancelled.add(repr(params.get("requestId")))
        elif method is None or id is None:
            if self._owed:
                self._owed.append(message)
            elif self._run.policy.live:
                self._to_server(message)
        else:
            self._cancelled.discard(repr(id))
            with suppress(_Left):
                return {"jsonrpc": "2.0", "id": id} | self._request(
                    str(method), params, lambda: repr(id) in self._cancelled or has_left()
                )
        return None

    def _request(self, method: str, params: Json, has_left: HasLeft) -> Json:
        if method == "ping":
            return {"result": {}}
        # A call that goes on after the server asked for input is still that one call.
        if method == "tools/call" and not {"inputResponses", "requestState"} & set(params):
            return self._call_tool(params, has_left)
        return self._plumb(method, params, has_left)

    def _plumb(self, method: str, params: Json, has_left: HasLeft) -> Json:
        info, arguments = plumbing_of(method, params, self._label)
        exchange = self._run.begin_tool(info, info.name, arguments)
        if (outcome := exchange.outcome) is None:
            reply = self._live(exchange, method, params, has_left, Returned)
        else:
            if method == "initialize":
                self._owed = [{"method": method, "params": params, "id": 0}]
            self._wait(outcome, 0.0, has_left)
            reply = {"result": outcome.value} if isinstance(outcome, Returned) else _error_in(outcome) or {}
        if method == "tools/list" and isinstance(listing := reply.get("result"), dict):
            self._stamp, self._has_all_pages = stamp_of(listing), not listing.get("nextCursor")
            for entry in listing.get("tools", ()):
                self._tools[entry["name"]] = self._servers.tool(self._label, entry, self._transport)
        return reply

    def _find(self, params: Json, has_left: HasLeft) -> _Tool:
        """The tool's entry in the listing, which is fetched if the client has not done so."""
        name, page = str(params.get("name")), {"_meta": params["_meta"]} if "_meta" in params else {}
        with self._listing:
            for _ in range(MOST_PAGES):
                if name in self._tools or self._has_all_pages:
                    break
                if not (listing := self._plumb("tools/list", page, has_left).get("result")):
                    break
                page = {**page, "cursor": listing.get("nextCursor")}
        return self._tools.get(name) or _Tool({"name": name}, self._transport)

    def _call_tool(self, params: Json, has_left: HasLeft) -> Json:
        given = params.get("arguments")
        if not isinstance(given, dict | None):  # A client may pass on whatever the model wrote.
            return {"error": {"code": -32602, "message": "Invalid params: arguments must be an object"}}
        servers, tool = self._servers, self._find(params, has_left)
        info, envelope = servers.info(tool), Envelope(tool.entry.get("outputSchema"), self._stamp)
        ignored = servers.options(tool).get("ignore_args", ())
        arguments = {key: value for key, value in (given or {}).items() if key not in ignored}
        exchange = self._run.begin_tool(info, info.name, arguments)
        if (outcome := exchange.outcome) is None:
            return self._live(exchange, "tools/call", params, has_left, envelope.open)
        injected = self._run.faulted
        # Where time can't be skipped, a failure that comes at once tells as much as one that comes late.
        is_felt = injected and (self._run.clock.skips or isinstance(outcome, Returned))
        self._wait(outcome, exchange.wait_s * is_felt, has_left)
        if injected or isinstance(outcome, Raised):
            self._run.clock.failed()
        if isinstance(outcome, Returned):
            return {"result": envelope.close(outcome.value, check=self._run.engine.off_script)}
        assert isinstance(outcome, Raised)
        if isinstance(outcome.error, ConnectionLost):
            raise outcome.error
        return _error_in(outcome) or {"result": envelope.raised(tool.name, outcome.error)}

    def _wait(self, outcome: Outcome, wait_s: float, has_left: HasLeft) -> None:
        with self._run.clock.holding(has_left, is_tool=True) as wait:
            if not wait(math.inf if isinstance(outcome, Hangs) else wait_s):
                self._run.clock.failed()
                raise _Left

    def _live(
        self,
        exchange: ToolExchange,
        method: str,
        params: Json,
        has_left: HasLeft,
        read: Callable[[Json], Outcome],
    ) -> Json:
        try:
            with self._paying:
                while self._owed:
                    owed = self._owed.pop(0)
                    self._ask(owed["method"], owed["params"], has_left) if "id" in owed else self._to_server(
                        owed
                    )
            reply = self._ask(method, params, has_left)
        except _Left:
            exchange.finish(Hangs())
            raise
        if isinstance(reply.get("result"), dict):
            exchange.finish(read(reply["result"]))
            return {"result": reply["result"]}
        exchange.finish(Raised(RuntimeError(json.dumps({"error": reply.get("error")}))))
        return {"error": reply.get("error")}

    def _ask(self, method: str, params: Json, has_left: HasLeft) -> Json:
        asked = self._asked[id := next(self._ids)] = Future[Json]()
        self._to_server({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        while not (has_left() or self._run.engine.ended or self._run.engine.halted):
            with suppress(TimeoutError):
                return asked.result(_POLL_S)
        if not self._run.engine.halted:
            self._to_server(
                {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
            )
        raise _Left


def _error_in(outcome: Outcome) -> Json | None:
    if isinstance(outcome, Raised) and type(outcome.error) is RuntimeError:
        return next((each for each in messages_in(str(outcome.error).encode()) if [*each] == ["error"]), None)
    return None
