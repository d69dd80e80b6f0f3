"""One way to call each HTTP client, so that a test can put them all through the same case."""

import asyncio
import contextlib
import http.client
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import aiohttp
import anthropic
import httpx
import httpx2
import requests
import urllib3

from tests.support.newer import needs


@dataclass
class Call:
    """What to ask for, and then all that the caller saw. `on_part` returning True stops the reading."""

    client: str
    url: str
    method: str = "GET"
    body: object = None
    timeout_s: float = 5
    proxy: str | None = None
    on_part: object = None

    status: int = 0
    headers: dict = field(default_factory=dict)
    parts: list = field(default_factory=list)
    error: Exception | None = None

    @property
    def content(self):
        return b"".join(self.parts)

    @property
    def seen(self):
        return self.status, self.content, type(self.error), str(self.error)

    def begin(self, status, headers):
        self.status, self.headers = status, {name.lower(): value for name, value in headers.items()}

    def take(self, part):
        self.parts.append(part)
        return self.on_part and self.on_part(part)

    def read(self, parts):
        for part in parts:
            if self.take(part):
                break

    async def aread(self, parts):
        async for part in parts:
            if self.take(part):
                break


def _httpx(module):
    def send(call):
        with (
            module.Client(timeout=call.timeout_s, proxy=call.proxy, follow_redirects=True) as client,
            client.stream(call.method, call.url, content=call.body) as response,
        ):
            call.begin(response.status_code, response.headers)
            call.read(response.iter_bytes())

    return send


async def _async_parts(parts):
    for part in parts:
        yield part


def _async_body(call):
    return call.body if isinstance(call.body, bytes | None) else _async_parts(call.body)


def _async_httpx(client_class):
    async def send(call):
        async with (
            client_class(timeout=call.timeout_s, proxy=call.proxy, follow_redirects=True) as client,
            client.stream(call.method, call.url, content=_async_body(call)) as response,
            contextlib.aclosing(response.aiter_bytes()) as parts,
        ):
            call.begin(response.status_code, response.headers)
            await call.aread(parts)

    return lambda call: asyncio.run(send(call))


async def _aiohttp(call):
    timeout = aiohttp.ClientTimeout(sock_read=call.timeout_s)
    async with (
        aiohttp.ClientSession(timeout=timeout) as session,
        session.request(call.method, call.url, data=_async_body(call), proxy=call.proxy) as response,
    ):
        call.begin(response.status, response.headers)
        await call.aread(response.content.iter_any())


def _requests(call):
    options = {"timeout": call.timeout_s, "proxies": call.proxy and {"all": call.proxy}, "stream": True}
    with requests.request(call.method, call.url, data=call.body, **options) as response:
        call.begin(response.status_code, response.headers)
        call.read(response.iter_content(None))


def _urllib3(call):
    retries = urllib3.Retry(connect=False, read=False, other=0, redirect=3)
    with urllib3.ProxyManager(call.proxy) if call.proxy else urllib3.PoolManager() as pool:
        options = {"timeout": call.timeout_s, "retries": retries, "preload_content": False}
        with pool.request(call.method, call.url, body=call.body, **options) as response:
            call.begin(response.status, response.headers)
            call.read(response.stream(None))


def _urllib(call):
    proxies = {"http": call.proxy, "https": call.proxy} if call.proxy else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    try:
        response = opener.open(
            urllib.request.Request(call.url, call.body, method=call.method), timeout=call.timeout_s
        )
    except urllib.error.HTTPError as error:
        response = error
    with response:
        call.begin(response.status, response.headers)
        call.read(iter(response.read1, b""))


def _http_client(call):
    url = urlsplit(call.url)
    with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=call.timeout_s)) as connection:
        connection.connect()
        connection.request(call.method, url.path or "/", call.body)
        with connection.getresponse() as response:
            call.begin(response.status, response.headers)
            call.read(iter(response.read1, b""))


_SENDERS = {
    "httpx2": _httpx(httpx2),
    "httpx": _httpx(httpx),
    "httpx2-async": _async_httpx(httpx2.AsyncClient),
    "httpx-async": _async_httpx(httpx.AsyncClient),
    "sdk-aiohttp": _async_httpx(lambda **options: anthropic.DefaultAioHttpClient(**options)),
    "aiohttp": lambda call: asyncio.run(_aiohttp(call)),
    "requests": _requests,
    "urllib3": _urllib3,
    "urllib": _urllib,
    "http.client": _http_client,
}
CLIENTS = tuple(_SENDERS)


def fetch(client, url, **options):
    if client == "sdk-aiohttp":
        needs("anthropic>=0.55")
    call = Call(client, url, **options)
    try:
        _SENDERS[client](call)
    except Exception as error:
        call.error = error
    return call
