"""The hook on httpx2 and httpx, which the Anthropic and OpenAI SDKs send through.

It sits on the innermost transport. One that wraps another, to retry or to log, is the program's own code:
it runs in every mode, and meets the faults.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

from replay.calls.http import Headers, HttpReply, HttpRequest, header
from replay.http import codings, framing, playback
from replay.http.playback import header_bytes
from replay.inprocess.network import credentials
from replay.inprocess.network.http import httpx_errors
from replay.inprocess.network.http.forwarding import Tap, is_passing, run_to_ask, with_real_keys
from replay.inprocess.network.http.httpx_streams import Passed, Served, timeout_s
from replay.inprocess.patcher import Patches

if TYPE_CHECKING:
    from replay.host import HttpExchange
    from replay.inprocess.run import LocalRun

_SYNC, _ASYNC = "handle_request", "handle_async_request"
_DEEPEST_WRAPPING = 8


def install(httpx: ModuleType, patches: Patches) -> None:
    # After `httpx2.alias_httpx()`, both names are one module.
    if not hasattr(httpx.Client._transport_for_url, "replay_hook"):
        _Hook(httpx, patches).install()


@functools.cache
def _stream_classes(httpx: ModuleType) -> tuple[type[Served], type[Passed]]:
    bases = (httpx.SyncByteStream, httpx.AsyncByteStream)
    return type("ServedStream", (Served, *bases), {}), type("PassedStream", (Passed, *bases), {})


class _Hook:
    def __init__(self, httpx: ModuleType, patches: Patches) -> None:
        self._httpx = httpx
        self._patches = patches
        self._served, self._passed = _stream_classes(httpx)
        self._read_failure = functools.partial(httpx_errors.read, httpx)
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
                tap = Tap(run, exchange, timeout_s(request))
                with tap.waiting(self._read_failure):
                    response = original(transport, request)
                return self._pass_on(tap, request, response)
            reply = exchange.reply
            wait_s, failure = playback.opening(reply, timeout_s(request), timeout_s(request, "connect"))
            if wait_s:
                run.world.sleep(wait_s)
            if failure:
                raise httpx_errors.build(self._httpx, failure, in_body=False, is_async=False)
            return self._serve(run, exchange, reply, request)

        return handle_request

    def _wrap_async(self, original: Callable[..., Any]) -> Callable[..., Any]:
        async def handle_async_request(transport: Any, request: Any) -> Any:
            run = self._run_for(transport, request, _ASYNC)
            if run is None:
                return await original(transport, request)
            exchange = run.begin_http(_reported(request, await _read_async(request)))
            if exchange is None or exchange.reply is None:
                _put_real_keys(request)
                tap = Tap(run, exchange, timeout_s(request))
                with tap.waiting(self._read_failure):
                    response = await original(transport, request)
                return self._pass_on(tap, request, response)
            reply = exchange.reply
            wait_s, failure = playback.opening(reply, timeout_s(request), timeout_s(request, "connect"))
            # Even for no time: a real call lets the other tasks run.
            await run.world.asleep(wait_s)
            if failure and failure.kind in ("reset", "protocol") and _is_aiohttp(transport):
                # That transport reports every broken connection as one that could not be made.
                failure = replace(failure, kind="refused", message=failure.message or "Server disconnected")
            if failure:
                raise httpx_errors.build(self._httpx, failure, in_body=False, is_async=True)
            return self._serve(run, exchange, reply, request)

        return handle_async_request

    def _serve(self, run: LocalRun, exchange: HttpExchange, reply: HttpReply, request: Any) -> Any:
        headers = playback.served_headers(reply, request.method)
        return self._httpx.Response(
            reply.status,
            headers=[(header_bytes(name), header_bytes(value)) for name, value in headers],
            stream=self._served(self._httpx, run.world, exchange, reply, request),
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
    return framing.reported(request.method, url, _headers(request), body, timeout_s(request))


def _put_real_keys(request: Any) -> None:
    for name, value in _headers(request):
        if credentials.MARK in value:
            request.headers[name] = with_real_keys(value)
    if credentials.MARK in (url := str(request.url)):
        request.url = type(request.url)(with_real_keys(url))
