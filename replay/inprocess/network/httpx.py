"""The hooks on httpx2 and httpx, which the Anthropic and OpenAI SDKs send through.

They sit on the innermost transport. One that wraps another, to retry or to log, is the program's own code:
it runs in every mode, and meets the faults.
"""

from __future__ import annotations

import contextlib
import functools
import os
import ssl
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

from replay.calls.http import Headers, HttpReply, HttpRequest, WireFailure, header
from replay.host import HttpExchange
from replay.http import codings, failures, framing, keys, playback
from replay.http.playback import header_bytes
from replay.inprocess.network.forwarding import Tap, is_passing, run_to_ask, with_real_keys
from replay.inprocess.patcher import Group, Patches
from replay.inprocess.run import LocalRun
from replay.inprocess.world import Step

_SYNC, _ASYNC = "handle_request", "handle_async_request"
_DEEPEST_WRAPPING = 8


def _install(httpx: ModuleType, patches: Patches) -> None:
    # After `httpx2.alias_httpx()`, both names are one module.
    if not hasattr(httpx.Client._transport_for_url, "replay_hook"):
        _Hook(httpx, patches).install()


@functools.cache
def _stream_classes(httpx: ModuleType) -> tuple[type[_Served], type[_Passed]]:
    """Neither library is imported here, so the bodies get their base classes when it is hooked."""
    bases = (httpx.SyncByteStream, httpx.AsyncByteStream)
    return type("ServedStream", (_Served, *bases), {}), type("PassedStream", (_Passed, *bases), {})


class _Hook:
    def __init__(self, httpx: ModuleType, patches: Patches) -> None:
        self._httpx = httpx
        self._patches = patches
        self._served, self._passed = _stream_classes(httpx)
        self._read_failure = functools.partial(_failure_of, httpx)
        self._stock = (httpx.HTTPTransport, httpx.AsyncHTTPTransport, httpx.MockTransport)
        self._hooked: set[tuple[type, str]] = set()
        self._lock = threading.Lock()

    def install(self) -> None:
        self._hook_class(self._httpx.HTTPTransport, _SYNC)
        self._hook_class(self._httpx.AsyncHTTPTransport, _ASYNC)
        self._watch(self._httpx.Client, _SYNC)
        self._watch(self._httpx.AsyncClient, _ASYNC)

    def _watch(self, client_class: Any, method: str) -> None:
        """Other classes of transport are hooked when a client first picks one."""
        original = client_class._transport_for_url

        def transport_for_url(client: Any, url: Any) -> Any:
            transport = original(client, url)
            if type(transport) not in self._stock[:2]:
                self._hook_innermost(transport, method, _DEEPEST_WRAPPING)
            return transport

        transport_for_url.replay_hook = True  # type: ignore[attr-defined]
        self._patches.set(client_class, "_transport_for_url", transport_for_url)

    def _hook_innermost(self, transport: Any, method: str, depth: int) -> None:
        if isinstance(transport, self._stock):
            self._hook_class(next(stock for stock in self._stock if isinstance(transport, stock)), method)
        elif self._is_server(transport, method):
            self._hook_class(type(transport), method)
        elif depth:
            for inner in _held_transports(transport, method):
                self._hook_innermost(inner, method, depth - 1)

    def _is_server(self, transport: Any, method: str) -> bool:
        """Whether the request ends here. With an `app`, it goes on into the program, as in a test client."""
        if isinstance(transport, self._stock):
            return True
        return not callable(getattr(transport, "app", None)) and not any(
            True for _ in _held_transports(transport, method)
        )

    def _hook_class(self, transport_class: type, method: str) -> None:
        with self._lock:
            if (transport_class, method) not in self._hooked and hasattr(transport_class, method):
                self._hooked.add((transport_class, method))
                wrap = self._wrap_sync if method == _SYNC else self._wrap_async
                self._patches.set(transport_class, method, wrap(getattr(transport_class, method)))

    def _run_for(self, transport: Any, request: Any, method: str) -> LocalRun | None:
        if is_passing() or not self._is_server(transport, method):
            return None
        run = run_to_ask()
        # What follows an upgrade is not HTTP. The guard on sockets decides on it.
        if run is None or "upgrade" in request.headers:
            _put_real_keys(request)
            return None
        return run

    def _wrap_sync(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def handle_request(transport: Any, request: Any) -> Any:
            run = self._run_for(transport, request, _SYNC)
            if run is None:
                return original(transport, request)
            exchange = run.begin_http(_reported(request, request.read()))
            if exchange is None or exchange.reply is None:
                _put_real_keys(request)
                tap = Tap(run, exchange, _timeout_s(request))
                with tap.waiting(self._read_failure):
                    response = original(transport, request)
                return self._pass_on(tap, request, response)
            reply = exchange.reply
            wait_s, failure = playback.opening(reply, _timeout_s(request), _timeout_s(request, "connect"))
            step = run.step_of(exchange)
            step.sleep(wait_s)
            if failure:
                raise _error_for(self._httpx, failure, in_body=False, is_async=False)
            return self._serve(step, exchange, reply, request)

        return handle_request

    def _wrap_async(self, original: Callable[..., Any]) -> Callable[..., Any]:
        async def handle_async_request(transport: Any, request: Any) -> Any:
            run = self._run_for(transport, request, _ASYNC)
            if run is None:
                return await original(transport, request)
            exchange = run.begin_http(_reported(request, await _read_async(request)))
            if exchange is None or exchange.reply is None:
                _put_real_keys(request)
                tap = Tap(run, exchange, _timeout_s(request))
                with tap.waiting(self._read_failure):
                    response = await original(transport, request)
                return self._pass_on(tap, request, response)
            reply = exchange.reply
            wait_s, failure = playback.opening(reply, _timeout_s(request), _timeout_s(request, "connect"))
            # Even for no time: a real call lets the other tasks run.
            step = run.step_of(exchange)
            await step.asleep(wait_s)
            if failure and failure.kind in ("reset", "protocol") and _is_aiohttp(transport):
                # That transport reports every broken connection as one that could not be made.
                failure = replace(failure, kind="refused", message=failure.message or "Server disconnected")
            if failure:
                raise _error_for(self._httpx, failure, in_body=False, is_async=True)
            return self._serve(step, exchange, reply, request)

        return handle_async_request

    def _serve(self, step: Step, exchange: HttpExchange, reply: HttpReply, request: Any) -> Any:
        headers = playback.served_headers(reply, request.method)
        return self._httpx.Response(
            reply.status,
            headers=[(header_bytes(name), header_bytes(value)) for name, value in headers],
            stream=self._served(self._httpx, step, exchange, reply, request),
            extensions={"http_version": b"HTTP/1.1"},
        )

    def _pass_on(self, tap: Tap, request: Any, response: Any) -> Any:
        headers = _headers(response)
        if hasattr(response, "_content"):
            # A transport that built its response in memory has read and decoded it already.
            tap.head(response.status_code, codings.decoding(headers)[0])
            tap.chunk(response.content)
            tap.finish()
            return response
        tap.head(response.status_code, headers)
        length = header(headers, "content-length") or ""
        size = int(length) if length.isdecimal() else None
        if not framing.has_body(request.method, response.status_code):
            size = 0
        response.stream = self._passed(response.stream, tap, request, size, self._read_failure)
        return response


def _is_aiohttp(transport: Any) -> bool:
    return "httpx_aiohttp" in type(transport).__module__


async def _read_async(request: Any) -> bytes:
    """Leaves a streamed body looking unread: the SDKs' aiohttp transport frames a read one wrongly."""
    was_read = hasattr(request, "_content")
    body: bytes = await request.aread()
    if not was_read and "transfer-encoding" in request.headers:
        del request._content
    return body


def _held_transports(transport: Any, method: str) -> Iterator[Any]:
    for value in tuple(getattr(transport, "__dict__", {}).values()):
        held = value.values() if type(value) is dict else value if type(value) in (list, tuple) else (value,)
        for item in tuple(held):
            # httpcore's pools have the same method, and are below the hook.
            if hasattr(type(item), method) and not type(item).__module__.startswith("httpcore"):
                yield item


def _headers(message: Any) -> Headers:
    raw = message.headers.raw
    return tuple([(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in raw])


def _reported(request: Any, body: bytes) -> HttpRequest:
    url = str(request.url).partition("#")[0]
    return framing.reported(request.method, url, _headers(request), body, _timeout_s(request))


def _put_real_keys(request: Any) -> None:
    for name, value in _headers(request):
        if keys.MARK in value:
            request.headers[name] = with_real_keys(value)
    if keys.MARK in (url := str(request.url)):
        request.url = type(request.url)(with_real_keys(url))


# Bodies: served from a stored reply, or passed on from a server


_CLOSED = WireFailure("reset", message="The response was closed while it was being read.")


def _timeout_s(request: Any, phase: str = "read") -> float | None:
    limit_s: float | None = (request.extensions.get("timeout") or {}).get(phase)
    return limit_s


class _Served:
    """The read timeout is looked up when reading starts: the Anthropic SDK changes it after the headers."""

    def __init__(
        self, httpx: ModuleType, step: Step, exchange: HttpExchange, reply: HttpReply, request: Any
    ) -> None:
        self._httpx = httpx
        self._step = step
        self._exchange = exchange
        self._reply = reply
        self._request = request
        self._closed = False

    def __iter__(self) -> Iterator[bytes]:
        for wait_s, item in playback.steps(self._reply, _timeout_s(self._request)):
            if wait_s:
                self._step.sleep(wait_s)
                item = _CLOSED if self._closed else item
            if isinstance(item, WireFailure):
                raise _error_for(self._httpx, item, in_body=True, is_async=False)
            yield item
        if self._reply.closed_early:
            self._exchange.read_past_end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for wait_s, item in playback.steps(self._reply, _timeout_s(self._request)):
            if wait_s:
                await self._step.asleep(wait_s)
                item = _CLOSED if self._closed else item
            if isinstance(item, WireFailure):
                raise _error_for(self._httpx, item, in_body=True, is_async=True)
            yield item
        if self._reply.closed_early:
            self._exchange.read_past_end()

    def close(self) -> None:
        """From another thread, this is how sync code puts a deadline on a stream that only pings."""
        self._closed = True

    async def aclose(self) -> None:
        self._closed = True


class _Passed:
    def __init__(
        self,
        stream: Any,
        tap: Tap,
        request: Any,
        size: int | None,
        read_failure: Callable[[BaseException], WireFailure],
    ) -> None:
        self._stream = stream
        self._tap = tap
        self._request = request
        self._left = size
        self._read_failure = read_failure

    def __iter__(self) -> Iterator[bytes]:
        self._tap.timeout_s = _timeout_s(self._request)
        parts = iter(self._stream)
        while True:
            self._tap.restart_clock()
            with self._tap.waiting(self._read_failure):
                data = next(parts, None)
            if data is None:
                self._tap.finish()
                return
            self._report(data)
            yield data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._tap.timeout_s = _timeout_s(self._request)
        parts = aiter(self._stream)
        try:
            while True:
                self._tap.restart_clock()
                with self._tap.waiting(self._read_failure):
                    data = await anext(parts, None)
                if data is None:
                    self._tap.finish()
                    return
                self._report(data)
                yield data
        finally:
            if hasattr(parts, "aclose"):
                await parts.aclose()

    def _report(self, data: bytes) -> None:
        self._tap.chunk(data)
        if self._left is not None:
            self._left -= len(data)

    def close(self) -> None:
        try:
            self._tap.finish(closed_early=self._left != 0)
        finally:
            self._stream.close()

    async def aclose(self) -> None:
        try:
            self._tap.finish(closed_early=self._left != 0)
        finally:
            await self._stream.aclose()


# Between the library's exceptions and `WireFailure`


_KINDS: tuple[tuple[str, failures.Kind], ...] = (
    ("ConnectTimeout", "connect_timeout"),
    ("PoolTimeout", "connect_timeout"),
    ("TimeoutException", "timeout"),
    ("ConnectError", "refused"),
    ("ProxyError", "refused"),
    ("NetworkError", "reset"),
    ("RemoteProtocolError", "protocol"),
)
_CLASSES = {
    "connect_timeout": "ConnectTimeout",
    "refused": "ConnectError",
    "timeout": "ReadTimeout",
    "reset": "ReadError",
    "protocol": "RemoteProtocolError",
}


def _failure_of(httpx: ModuleType, error: BaseException) -> WireFailure:
    for name, kind in _KINDS:
        if isinstance(error, getattr(httpx, name)):
            return failures.failure_of(kind, error)
    return failures.failure_of("other", error)


def _error_for(httpx: ModuleType, failure: WireFailure, *, in_body: bool, is_async: bool) -> Exception:
    """In this module's own classes, even if the other of the two recorded it."""
    module, _, name = failure.type_name.rpartition(".")
    if failure.type_name == failures.UNDECODABLE.type_name:
        module, name = "httpx", "DecodingError"
    recorded = vars(httpx).get(name) if module.partition(".")[0] in ("httpx", "httpx2") else None
    if isinstance(recorded, type) and issubclass(recorded, httpx.RequestError):
        error: Exception = recorded(failure.message)
        return error
    # A user's own transport can raise anything.
    if failure.kind == "other" and (standard := failures.standard_class(failure, Exception)):
        with contextlib.suppress(TypeError):
            return standard(failure.message)
    message = failure.message or _usual_message(failure, in_body=in_body, is_async=is_async)
    usual: type[Exception] = getattr(httpx, _CLASSES.get(failure.kind, "TransportError"))
    return usual(message)


def _usual_message(failure: WireFailure, *, in_body: bool, is_async: bool) -> str:
    if failure.kind == "protocol":
        if in_body:
            return "peer closed connection without sending complete message body (incomplete chunked read)"
        return "Server disconnected without sending a response."
    if is_async:
        return "All connection attempts failed" if failure.kind == "refused" else ""
    return str(failures.socket_error(failure))


# Certificates


_building = threading.Lock()


class _DeferredContext:
    """A default SSL context that is built when something first touches it.

    Nearly all the cost of a new client is loading certificates, which replay never uses. Contexts are not
    shared, so a change to one client's can't reach another, and a client that goes live verifies as usual.
    """

    __slots__ = ("_build", "_context")

    def __init__(self, build: Callable[[], ssl.SSLContext]) -> None:
        object.__setattr__(self, "_build", build)
        object.__setattr__(self, "_context", None)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return ssl.SSLContext

    def _built(self) -> Any:
        with _building:
            if self._context is None:
                object.__setattr__(self, "_context", self._build())
        return self._context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._built(), name, value)


def _defer_certificates(httpx: ModuleType, patches: Patches) -> None:
    original = httpx._config.create_ssl_context

    def for_a_transport(verify: Any = True, cert: Any = None, trust_env: bool = True) -> Any:
        if verify is not True or cert:
            return original(verify=verify, cert=cert, trust_env=trust_env)
        # The environment counts as it is now, not as it is at the first connection.
        for variable, argument in (("SSL_CERT_FILE", "cafile"), ("SSL_CERT_DIR", "capath")):
            if trust_env and (path := os.environ.get(variable)):
                where: dict[str, Any] = {argument: path}
                return _DeferredContext(functools.partial(ssl.create_default_context, **where))
        return _DeferredContext(functools.partial(original, trust_env=False))

    def for_anyone(*args: Any, **kwargs: Any) -> Any:
        # The SDKs' aiohttp transport uses the public function. Other callers get a real context.
        is_transport = "httpx_aiohttp" in sys._getframe(1).f_globals.get("__name__", "")
        return (for_a_transport if is_transport else original)(*args, **kwargs)

    patches.set(httpx._transports.default, "create_ssl_context", for_a_transport)
    patches.set(httpx, "create_ssl_context", for_anyone)


GROUPS = (
    Group("httpx2", _install, entries=("Client.send", "AsyncClient.send")),
    Group("httpx2", _defer_certificates),
    Group("httpx", _install, entries=("Client.send", "AsyncClient.send")),
    Group("httpx", _defer_certificates),
)
