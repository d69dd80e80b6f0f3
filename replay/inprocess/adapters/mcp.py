"""MCP client sessions: `tools/call` is a tool call, and every other request is recorded plumbing."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from replay.calls import Hangs, Outcome, Raised, Returned, ToolInfo
from replay.calls.tools import promises
from replay.inprocess import world
from replay.inprocess.adapters import mcp_servers, mcp_sessions
from replay.inprocess.adapters.mcp_results import Envelope, Json, effect_of, stamp_of
from replay.inprocess.adapters.mcp_sessions import Send
from replay.inprocess.patcher import Patches, when_imported
from replay.inprocess.required import required
from replay.inprocess.run import current_run
from replay.inprocess.tools.listed import Listed

if TYPE_CHECKING:
    from replay.host import ToolExchange
    from replay.inprocess.run import LocalRun

_HANDSHAKES = ("initialize", "server/discover")
_MOST_PAGES = 100


@dataclass(slots=True)
class _Server:
    number: int
    """In the order that the run opened them. A command or URL would tie the cassette to one machine."""
    tools: dict[str, Json] = field(default_factory=dict)
    stamp: Json = field(default_factory=dict)
    listed: bool = False


@dataclass(slots=True)
class _Session:
    address: str
    owed: list[Callable[[], Awaitable[Any]]] = field(default_factory=list)
    """A handshake that was replayed. The server needs it before a first live request."""


class _Servers:
    """The servers of one run."""

    def __init__(self, run: LocalRun, named: Iterable[Listed]) -> None:
        self.run = run
        self.named = {listed.info.name: listed for listed in named}
        self.servers: dict[str, _Server] = {}

    def at(self, address: str) -> _Server:
        return self.servers.setdefault(address, _Server(len(self.servers) + 1))

    def info(self, name: str, tool: Json) -> ToolInfo:
        options = self.named[name].options if name in self.named else {}
        effect = options.get("effect", effect_of(tool))
        return ToolInfo(
            name=options.get("name", name),
            returns=str,
            # No body could run in replay.
            **{**promises(options), "effect": None if effect == "local" else effect},
        )


_runs: dict[int, _Servers] = {}
_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()


def attach(run: LocalRun, named: Iterable[Listed]) -> Callable[[], object]:
    """`named` holds the user's options for tools, by name. Returns the undo."""
    _runs[id(run)] = _Servers(run, named)
    return partial(_runs.pop, id(run), None)


def register() -> None:
    # One hook for both, so that no server is started for a session that can't be recorded.
    when_imported("mcp", required(_install, "ClientSession.__init__", "stdio_client"))
    for name, install, entry in mcp_servers.OVER_HTTP:
        when_imported(name, required(partial(install, announce=_announce), entry))


def _announce(address: str) -> LocalRun | None:
    mcp_servers.opened.set(address)
    run = mcp_servers.run_for(address, current_run())
    if id(run) in _runs:
        _runs[id(run)].at(address)
    return run


def _install(package: ModuleType, patches: Patches) -> None:
    cls = package.ClientSession
    initialise = cls.__init__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        _sessions[self] = _Session(mcp_servers.opened.get())

    patches.set(cls, "__init__", __init__)
    mcp_sessions.install(cls, patches, _Hooks())
    mcp_servers.hook_stdio(package.client.stdio, patches, _announce)


class _Hooks:
    def sender(self, client: Any, write: Send) -> Send:
        session = _session(client)
        servers = _runs.get(id(mcp_servers.run_for(session.address, current_run())))
        return write if servers is None else _Requests(servers, session, write).send

    async def notify(self, client: Any, send: Callable[[], Awaitable[Any]]) -> None:
        session = _session(client)
        run = mcp_servers.run_for(session.address, current_run())
        if run is None:
            await send()
        elif session.owed:
            session.owed.append(send)
        elif run.policy.live:
            with world.inside(), run.world.real_io():
                await send()


def _session(client: Any) -> _Session:
    return _sessions.setdefault(client, _Session(f"session {id(client)}"))


class _Requests:
    def __init__(self, servers: _Servers, session: _Session, write: Send) -> None:
        self.servers, self.session, self.write = servers, session, write
        self.run = servers.run
        self.server = servers.at(session.address)

    async def send(self, method: str, params: Mapping[str, Any] | None, opts: Any) -> Json:
        # A call that goes on after the server asked for input is still that one call.
        if method == "tools/call" and params and not {"inputResponses", "requestState"} & set(params):
            return await self._call_tool(params, opts)
        return await self._plumb(method, params, opts)

    async def _plumb(self, method: str, params: Mapping[str, Any] | None, opts: Any) -> Json:
        # A handshake names the client's version, which may change without making the cassette stale.
        given = {} if method in _HANDSHAKES else {k: v for k, v in (params or {}).items() if k != "_meta"}
        name = f"mcp:{method}"
        exchange = self.run.begin_tool(ToolInfo(name), name, {"server": self.server.number, **given})
        request = partial(self.write, method, params, opts)
        if (outcome := exchange.outcome) is None:
            result = await self._live(exchange, request, Returned)
        else:
            if method == "initialize":
                self.session.owed.append(request)
            # The wait is left out, because whether a listing is asked for again depends on caches.
            await self._wait(outcome, 0.0, method, opts)
            if isinstance(outcome, Raised):
                raise outcome.error
            assert isinstance(outcome, Returned)
            result = outcome.value
        if method == "tools/list":
            self._declare(result)
        return result

    def _declare(self, listing: Json) -> None:
        self.server.stamp = stamp_of(listing)
        self.server.listed = not listing.get("nextCursor")
        for tool in listing.get("tools", ()):
            self.server.tools[tool["name"]] = tool
            self.run.declare(self.servers.info(tool["name"], tool))

    async def _find(self, name: str, params: Mapping[str, Any], opts: Any) -> Json:
        """The tool's entry in the listing, which is fetched if the client has not done so in this run."""
        page = {"_meta": params["_meta"]} if "_meta" in params else {}
        headers = {
            key: "tools/list" if value == "tools/call" else value
            for key, value in opts.get("headers", {}).items()
        }
        for _ in range(_MOST_PAGES):
            if name in self.server.tools or self.server.listed:
                break
            try:
                listing = await self._plumb("tools/list", page, {"headers": headers, **_timeout_of(opts)})
            except mcp_sessions.error_class():
                break
            page = {**page, "cursor": listing.get("nextCursor")}
        return self.server.tools.get(name, {})

    async def _call_tool(self, params: Mapping[str, Any], opts: Any) -> Json:
        name = params["name"]
        tool = await self._find(name, params, opts)
        info = self.servers.info(name, tool)
        envelope = Envelope(tool.get("outputSchema"), self.server.stamp)
        ignored = self.servers.named[name].ignored if name in self.servers.named else ()
        arguments = {
            key: value for key, value in (params.get("arguments") or {}).items() if key not in ignored
        }
        exchange = self.run.begin_tool(info, info.name, arguments)
        if (outcome := exchange.outcome) is None:
            return await self._live(exchange, partial(self.write, "tools/call", params, opts), envelope.open)
        faulted = self.run.engine.off_script
        times_out = faulted and isinstance(outcome, Raised) and isinstance(outcome.error, TimeoutError)
        if times_out and _timeout_of(opts):
            # A client with a deadline learns of a timeout from that deadline.
            outcome = Hangs()
        await self._wait(outcome, exchange.wait_s, "tools/call", opts)
        if isinstance(outcome, Returned):
            return envelope.close(outcome.value, check=faulted)
        assert isinstance(outcome, Raised)
        error = outcome.error
        if type(error) is Exception or (faulted and not isinstance(error, mcp_sessions.error_class())):
            # What a tool raises stays in its server, and reaches the client as an error result.
            return envelope.failure(
                str(error) if type(error) is Exception else f"Error executing tool {name}: {error}"
            )
        raise error

    async def _wait(self, outcome: Outcome, wait_s: float, method: str, opts: Any) -> None:
        wait_s = math.inf if isinstance(outcome, Hangs) else wait_s
        limit_s = _timeout_of(opts).get("timeout", math.inf)
        await self.run.world.asleep(min(wait_s, limit_s))
        if wait_s > limit_s:
            raise mcp_sessions.timed_out(method, opts)

    async def _live(
        self, exchange: ToolExchange, request: Callable[[], Awaitable[Json]], read: Callable[[Json], Outcome]
    ) -> Json:
        try:
            with world.inside():
                while self.session.owed:
                    await self.session.owed.pop(0)()
                result = await request()
        except BaseException as error:
            exchange.finish(Raised(error) if isinstance(error, Exception) else Hangs())
            raise
        exchange.finish(read(result))
        return result


def _timeout_of(opts: Any) -> dict[str, float]:
    return {"timeout": opts["timeout"]} if opts.get("timeout") is not None else {}
