"""The `mcp` package's clients: `tools/call` is a tool call, and every other request is recorded plumbing.

It has four parts:

- Requests: a session's request becomes a call of the run, and the run's decision becomes the server's reply.
- Sessions: where each release of the package sends a request, and how it reports an error.
- Breaks: what each release does when its server exits or its connection breaks.
- Transports: in replay no server is started, and while recording their traffic is not stored as HTTP.
"""

from __future__ import annotations

import inspect
import math
import os
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from replay.calls import Hangs, Outcome, Raised, Returned, ToolInfo
from replay.calls.tools import ConnectionLost, ServerExited, Transport
from replay.errors import UsageError
from replay.faults.shapes import Opened, as_text, open_text, parts_of, text_block, unwrapped, with_parts
from replay.faults.targets import Unfit
from replay.host import ToolExchange
from replay.host.mcp import MOST_PAGES, Envelope, Json, plumbing_of, stamp_of, tool_info
from replay.inprocess import swaps, world
from replay.inprocess.adapters.adapter import Adapter, Contexts, Habits, Options
from replay.inprocess.network.forwarding import owning_run
from replay.inprocess.patcher import Group, Patches, version_of
from replay.inprocess.run import LocalRun, current_run
from replay.inprocess.world import real

Send = Callable[[str, Mapping[str, Any] | None, Any], Awaitable[Json]]
"""Takes a method, its parameters, and options such as `timeout`."""

# Requests


@dataclass(slots=True)
class _Server:
    number: int
    """In the order that the run opened them. A command or URL would tie the cassette to one machine."""
    tools: dict[str, Json] = field(default_factory=dict)
    stamp: Json = field(default_factory=dict)
    listed: bool = False


@dataclass(slots=True)
class _Link:
    """One connection to a server."""

    address: str
    """Its command or URL."""
    transport: Transport | None = None
    """None for a server in this process."""
    taken: bool = False
    broken: ConnectionLost | None = None


@dataclass(slots=True)
class _Session:
    link: _Link
    owed: list[Callable[[], Awaitable[Any]]] = field(default_factory=list)
    """A handshake that was replayed. The server needs it before a first live request."""


class _Servers:
    """The servers of one run."""

    def __init__(self, run: LocalRun, named: Mapping[str, Options]) -> None:
        self.run = run
        self.named = named
        self.servers: dict[str, _Server] = {}

    def at(self, address: str) -> _Server:
        return self.servers.setdefault(address, _Server(len(self.servers) + 1))

    def info(self, name: str, tool: Json, link: _Link) -> ToolInfo:
        try:
            return tool_info(name, tool, self.named.get(name, {}), link.transport)
        except UsageError as error:
            self.run.fail(error)


_runs: dict[int, _Servers] = {}
_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()


def _announce(address: str, transport: Transport) -> LocalRun | None:
    _opened.set(_Link(address, transport))
    run = _run_for(address, current_run())
    if id(run) in _runs:
        _runs[id(run)].at(address)
    return run


def _install(package: ModuleType, patches: Patches) -> None:
    cls = package.ClientSession
    initialise = cls.__init__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        link = _opened.get() or _Link("")
        _sessions[self] = session = _Session(_Link(link.address) if link.taken else link)
        session.link.taken = True

    patches.set(cls, "__init__", __init__)
    _hook_sessions(cls, patches)
    _hook_stdio(package.client.stdio, patches)


def _sender(client: Any, write: Send) -> Send:
    session = _session(client)
    servers = _runs.get(id(_run_for(session.link.address, current_run())))
    return write if servers is None else _Requests(servers, session, write).send


async def _notify(client: Any, send: Callable[[], Awaitable[Any]]) -> None:
    session = _session(client)
    run = _run_for(session.link.address, current_run())
    if session.link.broken:
        return
    if run is None:
        await send()
    elif session.owed:
        session.owed.append(send)
    elif run.policy.live:
        with world.inside(), run.world.real_io():
            await send()


def _session(client: Any) -> _Session:
    return _sessions.setdefault(client, _Session(_Link(f"session {id(client)}")))


class _Requests:
    def __init__(self, servers: _Servers, session: _Session, write: Send) -> None:
        self.servers, self.session, self.write = servers, session, write
        self.run = servers.run
        self.server = servers.at(session.link.address)

    async def send(self, method: str, params: Mapping[str, Any] | None, opts: Any) -> Json:
        if self.session.link.broken:
            await self._break(method, params, opts, in_flight=False)
        # A call that goes on after the server asked for input is still that one call.
        if method == "tools/call" and params and not {"inputResponses", "requestState"} & set(params):
            return await self._call_tool(params, opts)
        return await self._plumb(method, params, opts)

    async def _plumb(self, method: str, params: Mapping[str, Any] | None, opts: Any) -> Json:
        info, arguments = plumbing_of(method, params, self.server.number)
        exchange = self.run.begin_tool(info, info.name, arguments)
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
            self.run.declare(self.servers.info(tool["name"], tool, self.session.link))

    async def _find(self, name: str, params: Mapping[str, Any], opts: Any) -> Json:
        """The tool's entry in the listing, which is fetched if the client has not done so in this run."""
        page = {"_meta": params["_meta"]} if "_meta" in params else {}
        headers = {
            key: "tools/list" if value == "tools/call" else value
            for key, value in opts.get("headers", {}).items()
        }
        for _ in range(MOST_PAGES):
            if name in self.server.tools or self.server.listed:
                break
            try:
                listing = await self._plumb("tools/list", page, {"headers": headers, **_timeout_of(opts)})
            except _error_class():
                break
            page = {**page, "cursor": listing.get("nextCursor")}
        return self.server.tools.get(name, {})

    async def _call_tool(self, params: Mapping[str, Any], opts: Any) -> Json:
        name = params["name"]
        tool = await self._find(name, params, opts)
        info = self.servers.info(name, tool, self.session.link)
        envelope = Envelope(tool.get("outputSchema"), self.server.stamp)
        ignored = self.servers.named.get(name, {}).get("ignore_args", ())
        arguments = {
            key: value for key, value in (params.get("arguments") or {}).items() if key not in ignored
        }
        exchange = self.run.begin_tool(info, info.name, arguments)
        step = self.run.step_of(exchange)
        if (outcome := exchange.outcome) is None:
            live = await self._live(exchange, partial(self.write, "tools/call", params, opts), envelope.open)
            await step.aend()
            return live
        faulted = self.run.engine.off_script
        times_out = faulted and isinstance(outcome, Raised) and isinstance(outcome.error, TimeoutError)
        if times_out and _timeout_of(opts):
            # A client with a deadline learns of a timeout from that deadline.
            outcome = Hangs()
        await self._wait(outcome, exchange.wait_s, "tools/call", opts)
        await step.aend()
        if isinstance(outcome, Raised) and isinstance(outcome.error, ConnectionLost):
            self.session.link.broken = outcome.error
        if self.session.link.broken:
            await self._break("tools/call", params, opts, in_flight=True)
        if isinstance(outcome, Returned):
            return envelope.close(outcome.value, check=faulted)
        assert isinstance(outcome, Raised)
        error = outcome.error
        if type(error) is Exception or (faulted and not isinstance(error, _error_class())):
            return envelope.raised(name, error)
        raise error

    # Breaks

    async def _break(self, method: str, params: Any, opts: Any, *, in_flight: bool) -> NoReturn:
        """Ends a request on a broken link, as this release of the client ends it."""
        link = self.session.link
        if link.transport != "http":
            is_closed = _is_version_1() and not in_flight
            raise (sys.modules["anyio"].ClosedResourceError() if is_closed else _closed()) from link.broken
        if _is_version_1() and in_flight:
            # It takes no notice of a reply that ends early, and connects anew for each request.
            link.broken = link.broken if isinstance(link.broken, ServerExited) else None
            await self._wait(Hangs(), 0.0, method, opts)
        # The transport's own task fails, which cancels whoever holds the connection. Nothing is sent.
        await self.write(method, params, opts)
        raise AssertionError("A request on a broken connection was answered.")

    async def _wait(self, outcome: Outcome, wait_s: float, method: str, opts: Any) -> None:
        wait_s = math.inf if isinstance(outcome, Hangs) else wait_s
        limit_s = _timeout_of(opts).get("timeout", math.inf)
        await self.run.world.asleep(min(wait_s, limit_s))
        if wait_s > limit_s:
            raise _timed_out(method, opts)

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


# Sessions


def _is_version_1() -> bool:
    return version_of("mcp").startswith("1.")


def _error_class() -> type[Exception]:
    errors = sys.modules["mcp.shared.exceptions"]
    found: type[Exception] = errors.McpError if _is_version_1() else errors.MCPError
    return found


def _closed() -> Exception:
    if _is_version_1():
        types = sys.modules["mcp.types"]
        return _error_class()(types.ErrorData(code=types.CONNECTION_CLOSED, message="Connection closed"))
    kind: Any = getattr(sys.modules["mcp.shared.exceptions"], "ConnectionClosedError", _error_class())
    error: Exception = kind(code=sys.modules["mcp_types"].CONNECTION_CLOSED, message="Connection closed")
    return error


def _timed_out(method: str, opts: Any) -> Exception:
    if _is_version_1():
        message = f"Timed out while waiting for response to ClientRequest. Waited {opts['timeout']} seconds."
        return _error_class()(sys.modules["mcp.types"].ErrorData(code=408, message=message))
    kind: Any = getattr(sys.modules["mcp.shared.exceptions"], "RequestTimeoutError", _error_class())
    error: Exception = kind(
        code=sys.modules["mcp_types"].REQUEST_TIMEOUT, message=f"Request {method!r} timed out"
    )
    return error


def _hook_sessions(session_class: Any, patches: Patches) -> None:
    if _is_version_1():
        _hook_requests(session_class, patches)
    elif version_of("mcp").startswith(("2.0.", "2.1.", "2.2.", "2.3.")):
        _hook_dispatcher(session_class, patches)
    else:
        _hook_middleware(session_class, patches)


def _hook_middleware(cls: Any, patches: Patches) -> None:
    """Below the user's middleware and the client's validation, which are the agent's code."""
    run_middleware, notify = cls._run_middleware, cls._notify_raw

    async def _run_middleware(self: Any, method: str, params: Any, opts: Any, write: Send) -> Any:
        return await run_middleware(self, method, params, opts, _sender(self, write))

    async def _notify_raw(self: Any, data: Json) -> None:
        await _notify(self, partial(notify, self, data))

    patches.set(cls, "_run_middleware", _run_middleware)
    patches.set(cls, "_notify_raw", _notify_raw)


def _hook_dispatcher(cls: Any, patches: Patches) -> None:
    """Servers use the same classes of dispatcher, so only a client's view of its own is changed."""

    class View:
        def __init__(self, client: Any) -> None:
            self._client, self._real = client, vars(client)["_dispatcher"]

        def __getattr__(self, name: str) -> Any:
            return getattr(self._real, name)

        async def send_raw_request(self, method: str, params: Any, opts: Any = None) -> Json:
            return await _sender(self._client, self._real.send_raw_request)(method, params, opts or {})

        async def notify(self, *args: Any) -> None:
            await _notify(self._client, partial(self._real.notify, *args))

    patches.set(
        cls, "_dispatcher", property(View, lambda client, real: vars(client).update(_dispatcher=real))
    )


class _Unparsed:
    """As the type of a result, this leaves it as the server sent it."""

    @staticmethod
    def model_validate(result: Json) -> Json:
        return result


def _hook_requests(cls: Any, patches: Patches) -> None:
    send, notify = cls.send_request, cls.send_notification
    signature, request_class = inspect.signature(send), sys.modules["mcp.types"].ClientRequest

    async def send_request(self: Any, request: Any, result_type: Any, *args: Any, **kwargs: Any) -> Any:
        asked = request.model_dump(by_alias=True, mode="json", exclude_none=True)

        async def write(method: str, params: Mapping[str, Any] | None, _opts: Any) -> Any:
            if method == asked["method"]:
                return await send(self, request, _Unparsed, *args, **kwargs)
            return await send(
                self, request_class.model_validate({"method": method, "params": params}), _Unparsed
            )

        given = signature.bind(self, request, result_type, *args, **kwargs).arguments
        limits = (
            given.get("request_read_timeout_seconds"),
            getattr(self, "_session_read_timeout_seconds", None),
            getattr(self, "_read_timeout_seconds", None),
        )
        opts = next(({"timeout": limit.total_seconds()} for limit in limits if limit is not None), {})
        result = await _sender(self, write)(asked["method"], asked.get("params"), opts)
        return result_type.model_validate(result)

    async def send_notification(self: Any, *args: Any, **kwargs: Any) -> None:
        await _notify(self, partial(notify, self, *args, **kwargs))

    patches.set(cls, "send_request", send_request)
    patches.set(cls, "send_notification", send_notification)


# Transports


_opened: ContextVar[_Link | None] = ContextVar("replay_mcp_server", default=None)
"""The one that this task opened last. Its next session talks over that."""


def _run_for(address: str, run: LocalRun | None) -> LocalRun | None:
    """None for a server that the cassette holds as plain HTTP, as the first release stored mcp before 2.4."""
    if run is None or run.policy.afresh:
        return run
    return None if any(item.entry.request.url == address for item in run.setup.recording.clean_http) else run


class _NoProcess:
    """Takes a server's place. Nothing is written to it, since requests are answered further up."""

    def __init__(self) -> None:
        self.stdin, self.stdout = sys.modules["anyio"].create_memory_object_stream(0)

    def close(self) -> None:
        self.stdin.close()
        self.stdout.close()

    # Version 1 stops a process itself, with these.
    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_error: object) -> None:
        self.close()

    async def wait(self) -> int:
        return 0

    def terminate(self) -> None:
        self.stdin.close()


def _hook_stdio(module: ModuleType, patches: Patches) -> None:
    # Below `stdio_client`, because a Client that was built before the run has called that already.
    start = module._create_platform_compatible_process

    async def start_process(command: str, args: list[str], **options: Any) -> Any:
        run = _announce(repr([command, *args]), "stdio")
        if run is not None and not run.policy.live:
            return _NoProcess()
        return await _for_real(run, lambda: start(command, args, **options))

    patches.set(module, "_create_platform_compatible_process", start_process)
    if not _is_version_1():
        _hook_stop(module, patches)


def _hook_stop(module: ModuleType, patches: Patches) -> None:
    stop, close_pipe = module._stop_server_process, module._close_pipe
    close_transport = module._close_subprocess_transport

    async def stop_process(process: Any) -> None:
        if isinstance(process, _NoProcess):
            process.close()
        elif (run := owning_run()) is None or not run.world.ended:
            await _for_real(run, lambda: stop(process))
        else:
            # A client kept its server beyond the run, whose tasks may no longer sleep.
            try:
                await close_pipe(process.stdin)
                await sys.modules["anyio"].lowlevel.checkpoint()
                _await_exit(process.pid, module.PROCESS_TERMINATION_TIMEOUT)
            finally:
                close_transport(process)

    patches.set(module, "_stop_server_process", stop_process)


def _await_exit(pid: int, limit_s: float) -> None:
    """Leaves the exit status for the event loop to collect."""
    end_s = real.monotonic() + limit_s
    with suppress(ChildProcessError):
        while hasattr(os, "waitid") and real.monotonic() < end_s:
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return
            real.sleep(0.01)


def _hook_http(module: ModuleType, patches: Patches) -> None:
    # It connects only to send a message, so in replay it never does.
    transport = module.StreamableHTTPTransport
    initialise, terminate = transport.__init__, transport.terminate_session
    links: WeakKeyDictionary[Any, _Link | None] = WeakKeyDictionary()

    def __init__(self: Any, url: str, *args: Any, **kwargs: Any) -> None:
        _announce(str(url), "http")
        links[self] = _opened.get()
        initialise(self, url, *args, **kwargs)

    async def terminate_session(self: Any, *args: Any, **kwargs: Any) -> None:
        await _for_real(_run_for(str(self.url), owning_run()), lambda: terminate(self, *args, **kwargs))

    def unrecorded(method: Any) -> Any:
        async def call(self: Any, *args: Any, **kwargs: Any) -> None:
            await _for_real(_run_for(str(self.url), owning_run()), lambda: method(self, *args, **kwargs))

        return call

    patches.set(transport, "__init__", __init__)
    patches.set(transport, "terminate_session", terminate_session)
    # Version 2 sends a message in its sender's context, and version 1 in a task of the transport's.
    posts = ("_handle_post_request", "_handle_resumption_request") if _is_version_1() else ()
    for name in ("handle_get_stream", *posts):
        patches.set(transport, name, unrecorded(getattr(transport, name)))
    post = transport._handle_post_request

    async def post_unless_broken(self: Any, *args: Any, **kwargs: Any) -> None:
        if (link := links.get(self)) is None or link.broken is None:
            return await post(self, *args, **kwargs)  # type: ignore[no-any-return]
        if _is_version_1():
            raise sys.modules["httpx"].ConnectError("All connection attempts failed") from link.broken
        message = "Server disconnected without sending a response."
        raise sys.modules["httpx2"].RemoteProtocolError(message) from link.broken

    patches.set(transport, "_handle_post_request", post_unless_broken)


def _hook_sse(module: ModuleType, patches: Patches) -> None:
    async def connect(point: swaps.Point, body: FunctionType, values: Any) -> AsyncGenerator[Any, None]:
        args, kwargs = point.shape.spread(values)
        run = _announce(str(args[0]), "sse")
        async with AsyncExitStack() as stack:
            if run is None or run.policy.live:
                connection = asynccontextmanager(body)(*args, **kwargs)
                yield await _for_real(run, lambda: stack.enter_async_context(connection))
            else:
                streams = sys.modules["anyio"].create_memory_object_stream
                (_, incoming), (outgoing, _) = pairs = streams(0), streams(0)
                for stream in (*pairs[0], *pairs[1]):
                    stack.callback(stream.close)
                yield incoming, outgoing

    swaps.patch(patches, module.sse_client.__wrapped__, (), connect)


async def _for_real(run: LocalRun | None, start: Callable[[], Awaitable[Any]]) -> Any:
    if run is None:
        return await start()
    with world.inside(), run.world.real_io():
        return await start()


def _open_result(result: Any) -> Opened:
    """For a listed function that hands on what its session gave it."""
    fields = parts_of(result)
    index = text_block(fields["content"])
    if index is None:
        raise Unfit("its result holds no text")
    block = fields["content"][index]
    mirror, flag = (
        ("structured_content", "is_error") if "is_error" in fields else ("structuredContent", "isError")
    )
    structured = fields.get(mirror)
    # A server puts a result that is no object under this one key, and a list's items in a block each.
    boxed = isinstance(structured, dict) and list(structured) == ["result"]
    listed = boxed and isinstance(structured["result"], list)  # type: ignore[index]

    def wrap(data: Any) -> Any:
        changes = {"content": [] if listed and data == [] else [with_parts(block, {"text": as_text(data)})]}
        if isinstance(data, dict) and list(data) == ["error"]:
            return with_parts(result, {**changes, mirror: None, flag: True})
        if structured is None:
            return with_parts(result, changes)
        if boxed:
            was_text = isinstance(structured["result"], str)
            return with_parts(
                result, {**changes, mirror: {"result": as_text(data) if was_text else unwrapped(data)}}
            )
        return with_parts(result, {**changes, mirror: data if isinstance(data, dict) else None})

    data = structured["result"] if listed else open_text(parts_of(block)["text"]).data  # type: ignore[index]
    return Opened(data, wrap, as_text=True)


class MCP(Adapter):
    habits = Habits(own_readings=("mcp",), connections=("mcp", "fastmcp"))
    contexts = Contexts(packages=("mcp", "fastmcp"), classes=("Context",), nested=("Context",))
    hooks = (
        # One hook for sessions and stdio, so that no server is started for a session that can't be recorded.
        Group("mcp", _install, entries=("ClientSession.__init__", "stdio_client")),
        Group("mcp.client.streamable_http", _hook_http, entries=("StreamableHTTPTransport.__init__",)),
        Group("mcp.client.sse", _hook_sse, entries=("sse_client",)),
    )

    def data_in(self, result: Any) -> Opened | None:
        is_result = any(cls.__name__ == "CallToolResult" for cls in type(result).__mro__)
        return _open_result(result) if is_result else None

    def serves_tools(self) -> bool:
        return "mcp" in sys.modules

    def attach(self, run: LocalRun, named: Mapping[str, Options]) -> Callable[[], object]:
        _runs[id(run)] = _Servers(run, named)
        return partial(_runs.pop, id(run), None)
