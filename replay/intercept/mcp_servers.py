"""MCP transports: in replay no server is started, and while recording their traffic is not stored as HTTP."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from replay import world
from replay.intercept import swaps
from replay.intercept.http.forwarding import owning_run
from replay.intercept.patches import Patches, when_imported
from replay.run import current_run
from replay.world import real

if TYPE_CHECKING:
    from replay.run import Run

DISPATCHER = "mcp.shared.jsonrpc_dispatcher"
"""A module that version 2 of the mcp package has, and version 1 lacks."""

opened: ContextVar[str] = ContextVar("replay_mcp_server", default="")
"""The command or URL of the transport that this task opened last. Its next session talks to that server."""


def register(on_open: Callable[[Run, str], object]) -> None:
    def announce(address: str) -> Run | None:
        opened.set(address)
        run = current_run()
        if run is not None:
            on_open(run, address)
        return run

    def hook(module_name: str, install: Callable[[ModuleType, Patches, _Announce], None]) -> None:
        def on_import(module: ModuleType, patches: Patches) -> None:
            if hasattr(module, _OF_VERSION_2) or DISPATCHER in sys.modules:
                install(module, patches, announce)

        when_imported(module_name, on_import)

    hook("mcp.client.stdio", _hook_stdio)
    hook("mcp.client.streamable_http", _hook_http)
    hook("mcp.client.sse", _hook_sse)


_OF_VERSION_2 = "TransportStreams"
_Announce = Callable[[str], "Run | None"]


class _NoProcess:
    """Takes a server's place. Nothing is written to it, since requests are answered further up."""

    def __init__(self) -> None:
        self.stdin, self.stdout = sys.modules["anyio"].create_memory_object_stream(0)

    def close(self) -> None:
        self.stdin.close()
        self.stdout.close()


def _hook_stdio(module: ModuleType, patches: Patches, announce: _Announce) -> None:
    # Below `stdio_client`, because a Client that was built before the run has called that already.
    start, stop = module._create_platform_compatible_process, module._stop_server_process

    async def start_process(command: str, args: list[str], **options: Any) -> Any:
        run = announce(repr([command, *args]))
        if run is not None and not run.live:
            return _NoProcess()
        return await _for_real(run, lambda: start(command, args, **options))

    async def stop_process(process: Any) -> None:
        if isinstance(process, _NoProcess):
            process.close()
        elif (run := owning_run()) is None or not run.world.ended:
            await _for_real(run, lambda: stop(process))
        else:
            # A client kept its server beyond the run, whose tasks may no longer sleep.
            try:
                await module._close_pipe(process.stdin)
                await sys.modules["anyio"].lowlevel.checkpoint()
                _await_exit(process.pid, module.PROCESS_TERMINATION_TIMEOUT)
            finally:
                module._close_subprocess_transport(process)

    patches.set(module, "_create_platform_compatible_process", start_process)
    patches.set(module, "_stop_server_process", stop_process)


def _await_exit(pid: int, limit_s: float) -> None:
    """Leaves the exit status for the event loop to collect."""
    end_s = real.monotonic() + limit_s
    with suppress(ChildProcessError):
        while hasattr(os, "waitid") and real.monotonic() < end_s:
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return
            real.sleep(0.01)


def _hook_http(module: ModuleType, patches: Patches, announce: _Announce) -> None:
    # It connects only to send a message, so in replay it never does.
    transport = module.StreamableHTTPTransport
    initialise, terminate = transport.__init__, transport.terminate_session

    def __init__(self: Any, url: str, *args: Any, **kwargs: Any) -> None:
        announce(str(url))
        initialise(self, url, *args, **kwargs)

    async def terminate_session(self: Any, *args: Any, **kwargs: Any) -> None:
        await _for_real(owning_run(), lambda: terminate(self, *args, **kwargs))

    def unrecorded(method: Any) -> Any:
        async def call(*args: Any, **kwargs: Any) -> None:
            with world.inside():
                await method(*args, **kwargs)

        return call

    patches.set(transport, "__init__", __init__)
    patches.set(transport, "terminate_session", terminate_session)
    patches.set(transport, "handle_get_stream", unrecorded(transport.handle_get_stream))


def _hook_sse(module: ModuleType, patches: Patches, announce: _Announce) -> None:
    async def connect(point: swaps.Point, body: FunctionType, values: Any) -> AsyncGenerator[Any, None]:
        args, kwargs = point.shape.spread(values)
        run = announce(str(args[0]))
        async with AsyncExitStack() as stack:
            if run is None or run.live:
                connection = asynccontextmanager(body)(*args, **kwargs)
                yield await _for_real(run, lambda: stack.enter_async_context(connection))
            else:
                streams = sys.modules["anyio"].create_memory_object_stream
                (_, incoming), (outgoing, _) = pairs = streams(0), streams(0)
                for stream in (*pairs[0], *pairs[1]):
                    stack.callback(stream.close)
                yield incoming, outgoing

    function = module.sse_client.__wrapped__
    swaps.install(function, (), connect)
    patches.on_undo(lambda: swaps.remove(function, ()))


async def _for_real(run: Run | None, start: Callable[[], Awaitable[Any]]) -> Any:
    if run is None:
        return await start()
    with world.inside(), run.world.real_io():
        return await start()
