"""MCP transports: in replay no server is started, and while recording their traffic is not stored as HTTP."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from replay.inprocess import swaps, world
from replay.inprocess.adapters.mcp_sessions import is_version_1
from replay.inprocess.network.http.forwarding import owning_run
from replay.inprocess.patcher import Patches
from replay.inprocess.world import real

if TYPE_CHECKING:
    from replay.inprocess.run import LocalRun

opened: ContextVar[str] = ContextVar("replay_mcp_server", default="")
"""The command or URL of the transport that this task opened last. Its next session talks to that server."""


_Announce = Callable[[str], "LocalRun | None"]


def run_for(address: str, run: LocalRun | None) -> LocalRun | None:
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


def hook_stdio(module: ModuleType, patches: Patches, announce: _Announce) -> None:
    # Below `stdio_client`, because a Client that was built before the run has called that already.
    start = module._create_platform_compatible_process

    async def start_process(command: str, args: list[str], **options: Any) -> Any:
        run = announce(repr([command, *args]))
        if run is not None and not run.policy.live:
            return _NoProcess()
        return await _for_real(run, lambda: start(command, args, **options))

    patches.set(module, "_create_platform_compatible_process", start_process)
    if not is_version_1():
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


def _hook_http(module: ModuleType, patches: Patches, announce: _Announce) -> None:
    # It connects only to send a message, so in replay it never does.
    transport = module.StreamableHTTPTransport
    initialise, terminate = transport.__init__, transport.terminate_session

    def __init__(self: Any, url: str, *args: Any, **kwargs: Any) -> None:
        announce(str(url))
        initialise(self, url, *args, **kwargs)

    async def terminate_session(self: Any, *args: Any, **kwargs: Any) -> None:
        await _for_real(run_for(str(self.url), owning_run()), lambda: terminate(self, *args, **kwargs))

    def unrecorded(method: Any) -> Any:
        async def call(self: Any, *args: Any, **kwargs: Any) -> None:
            await _for_real(run_for(str(self.url), owning_run()), lambda: method(self, *args, **kwargs))

        return call

    patches.set(transport, "__init__", __init__)
    patches.set(transport, "terminate_session", terminate_session)
    # Version 2 sends a message in its sender's context, and version 1 in a task of the transport's.
    posts = ("_handle_post_request", "_handle_resumption_request") if is_version_1() else ()
    for name in ("handle_get_stream", *posts):
        patches.set(transport, name, unrecorded(getattr(transport, name)))


def _hook_sse(module: ModuleType, patches: Patches, announce: _Announce) -> None:
    async def connect(point: swaps.Point, body: FunctionType, values: Any) -> AsyncGenerator[Any, None]:
        args, kwargs = point.shape.spread(values)
        run = announce(str(args[0]))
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

    function = module.sse_client.__wrapped__
    swaps.install(function, (), connect)
    patches.on_undo(lambda: swaps.remove(function, ()))


async def _for_real(run: LocalRun | None, start: Callable[[], Awaitable[Any]]) -> Any:
    if run is None:
        return await start()
    with world.inside(), run.world.real_io():
        return await start()


OVER_HTTP = (
    ("mcp.client.streamable_http", _hook_http, "StreamableHTTPTransport.__init__"),
    ("mcp.client.sse", _hook_sse, "sse_client"),
)
"""Each module, its hook, and the function through which a program uses it."""
