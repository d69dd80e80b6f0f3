"""HTTP from clients that have no hook of their own. A stub resolves every name to a test's server."""

import _socket
import asyncio
import contextlib
import json
import select
import socket
import ssl
import time
from urllib.parse import urlsplit

import anyio
import h11
import httpcore2
import pytest

import replay
from replay import faults
from tests.support.encryption import certificate_for_loopback, tunnelling_proxy
from tests.support.servers import RESET, Pause, Response, Server, model_server, says

LIMIT_S = 5
ASK = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}).encode()


class Exchange:
    """One request, and its reply as h11 reads it."""

    def __init__(self, url, body):
        self.url = urlsplit(url)
        self.address = self.url.hostname, self.url.port
        self.http, self.body, self.status, self.done = h11.Connection(h11.CLIENT), b"", 0, False
        headers = {"host": self.url.hostname, "content-length": str(len(body))}
        head = h11.Request(method="POST", target=self.url.path, headers=list(headers.items()))
        self.pieces = [self.http.send(event) for event in (head, h11.Data(data=body), h11.EndOfMessage())]

    def feed(self, data):
        self.http.receive_data(data)
        while not self.done and (event := self.http.next_event()) is not h11.NEED_DATA:
            self.status = getattr(event, "status_code", self.status)
            self.body += getattr(event, "data", b"")
            self.done = isinstance(event, h11.EndOfMessage)


def connected(call, tls):
    sock = socket.create_connection(call.address, timeout=LIMIT_S)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tls.wrap_socket(sock, server_hostname=call.address[0]) if tls else sock


def by_recv(call, tls):
    with connected(call, tls) as sock:
        for piece in call.pieces:
            sock.sendall(piece)
        while not call.done:
            call.feed(sock.recv(7))


def by_file(call, tls):
    with connected(call, tls) as sock:
        file = sock.makefile("rwb")
    with file:
        file.writelines(call.pieces)
        file.flush()
        while not call.done:
            call.feed(file.read1(100))


def by_select(call, tls):
    with connected(call, tls) as sock:
        sock.sendall(b"".join(call.pieces))
        while not call.done:
            assert select.select([sock], [], [], LIMIT_S)[0]
            call.feed(sock.recv(1 << 16))


async def by_streams(call, tls):
    async with asyncio.timeout(LIMIT_S):
        reader, writer = await asyncio.open_connection(*call.address, ssl=tls)
        with contextlib.closing(writer):
            writer.writelines(call.pieces)
            while not call.done:
                call.feed(await reader.read(100))


async def by_start_tls(call, tls):
    async with asyncio.timeout(LIMIT_S):
        reader, writer = await asyncio.open_connection(*call.address)
        with contextlib.closing(writer):
            if tls:
                await writer.start_tls(tls, server_hostname=call.address[0])
            writer.write(b"".join(call.pieces))
            while not call.done:
                call.feed(await reader.read(100))


async def by_loop(call, _tls):
    loop = asyncio.get_running_loop()
    with socket.socket() as sock:
        sock.setblocking(False)
        async with asyncio.timeout(LIMIT_S):
            await loop.sock_connect(sock, call.address)
            await loop.sock_sendall(sock, b"".join(call.pieces))
            while not call.done:
                call.feed(await loop.sock_recv(sock, 100))


async def by_anyio(call, tls):
    with anyio.fail_after(LIMIT_S):
        options = {"ssl_context": tls, "tls_standard_compatible": False} if tls else {}
        async with await anyio.connect_tcp(*call.address, **options) as stream:
            await stream.send(b"".join(call.pieces))
            while not call.done:
                call.feed(await stream.receive())


CLIENTS = [by_recv, by_file, by_select, by_streams, by_start_tls, by_loop, by_anyio]


def post(client, url, body=ASK, tls=None):
    call = Exchange(url, body)
    if (coroutine := client(call, tls)) is not None:
        asyncio.run(coroutine)
    return call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "raw.cassette"


@pytest.fixture
def lookups(monkeypatch):
    asked, real = [], _socket.getaddrinfo

    def getaddrinfo(host, *args):
        asked.append(host)
        return real("127.0.0.1", *args)

    monkeypatch.setattr(_socket, "getaddrinfo", getaddrinfo)
    return asked


@pytest.fixture(scope="module")
def contexts(tmp_path_factory):
    server, file = certificate_for_loopback(tmp_path_factory.mktemp("tls"))
    return server, ssl.create_default_context(cafile=file)


@pytest.mark.parametrize(
    ("client", "scheme"),
    [
        (client, scheme)
        for client in CLIENTS
        for scheme in ("http", "https")
        if (client, scheme) != (by_loop, "https")
    ],
)
def test_a_reply_replays_with_no_connection_and_no_lookup(path, lookups, contexts, client, scheme):
    theirs, ours = contexts if scheme == "https" else (None, None)
    big = b"x" * 300_000
    with Server(
        lambda request: Response([b"one", Pause(0.01), b"%d" % len(request.body)]), tls=theirs
    ) as server:
        url = f"{scheme}://model.invalid:{server.port}/a"
        with replay.use(path, mode="record"):
            assert post(client, url, big, ours).body == b"one300000"
        lookups.clear()
        with replay.use(path, mode="replay") as trace:
            assert post(client, url, big, ours).body == b"one300000"
    assert [(event.url, event.origin) for event in trace.events] == [(url, "recorded")]
    assert (lookups, server.connections) == ([], 1)


def scenario_for(client, path, waits_s):
    def agent(_question):
        start_s = time.monotonic()
        try:
            call = post(client, f"{server.url}/v1/chat/completions")
        finally:
            waits_s.append(time.monotonic() - start_s)
        return (
            json.loads(call.body)["choices"][0]["message"]["content"]
            if call.status == 200
            else str(call.status)
        )

    scenario = replay.Scenario(name="raw", agent=agent, input="Hi", cassette=path)
    with model_server([says("Hello.")]) as server:
        assert scenario.run_sync(mode="record").success
    return scenario


@pytest.mark.parametrize("client", [by_recv, by_streams, by_loop, by_anyio])
def test_faults_arrive_as_a_network_brings_them(path, client):
    scenario = scenario_for(client, path, waits_s := [])
    assert scenario.run_sync().answer == "Hello."
    assert scenario.run_sync(faults=[faults.rate_limited("model")]).answer == "429"
    silent = scenario.run_sync(faults=[faults.timeout("model")]).trace
    assert isinstance(silent.turns[0].error, TimeoutError)
    assert waits_s[-1] == pytest.approx(LIMIT_S, abs=0.5)
    error = scenario.run_sync(faults=[faults.reset("model")]).trace.turns[0].error
    assert isinstance(error.__cause__ or error, ConnectionResetError)


@pytest.mark.parametrize("client", [by_recv, by_streams])
def test_a_recorded_reset_comes_after_the_same_bytes(path, client):
    with Server(lambda request: Response([b"half", RESET])) as server:
        for mode in ("record", "replay"):
            call = Exchange(server.url + "/a", b"")
            with replay.use(path, mode=mode), pytest.raises(ConnectionResetError):
                asyncio.run(client(call, None)) if client is by_streams else client(call, None)
            assert call.body == b"half"


def test_a_client_that_knows_only_the_simplest_http(path):
    def get():
        with socket.create_connection(("127.0.0.1", server.port)) as sock:
            sock.sendall(b"GET /a HTTP/1.0\r\n\r\n")
            head, _, body = sock.makefile("rb").read().partition(b"\r\n\r\n")
        return b"Content-Length: 2" in head, body

    with Server(lambda request: request.headers.update(connection="close") or b"ok") as server:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode):
                assert get() == (True, b"ok")


def test_a_pool_keeps_working_from_run_to_run_and_after_them(path, contexts):
    with (
        Server(lambda request: request.body, tls=contexts[0]) as server,
        httpcore2.ConnectionPool(contexts[1]) as pool,
    ):

        def twice():
            return [pool.request("POST", server.url, content=body).content for body in (b"a", b"b")]

        for mode in ("record", "replay", "replay", "record"):
            with replay.use(path, mode=mode):
                assert twice() == [b"a", b"b"]
        assert len(server.requests) == 4
        pool.close()
        with replay.use(path, mode="replay"):
            twice()
        assert twice() == [b"a", b"b"]
    assert len(server.requests) == 6


def test_a_tunnel_stores_the_origin(path, contexts):
    def get(proxy):
        with httpcore2.HTTPProxy(proxy, ssl_context=contexts[1]) as pool:
            return pool.request("GET", "https://model.invalid/a").content

    with (
        Server(lambda request: b"ok", tls=contexts[0]) as server,
        tunnelling_proxy(server.port) as proxy,
        # The proxy is in this process, so its own connection is in the run.
        replay.use(path, mode="record", allow=[f"127.0.0.1:{server.port}"]),
    ):
        assert get(proxy) == b"ok"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HTTPS_PROXY", proxy)
        with replay.use(path, mode="replay") as trace:
            assert get(proxy) == b"ok"
    assert [event.url for event in trace.events] == ["https://model.invalid/a"]


@pytest.mark.parametrize("client", [by_recv, by_streams])
def test_extending_replays_the_old_and_records_the_new(path, client):
    with Server(lambda request: request.body) as server:
        with replay.use(path, mode="record"):
            post(client, server.url + "/a", b"old")
        for mode in ("extend", "replay"):
            with replay.use(path, mode=mode):
                assert [post(client, server.url + "/a", body).body for body in (b"old", b"new")] == [
                    b"old",
                    b"new",
                ]
    assert [request.body for request in server.requests] == [b"old", b"new"]


@pytest.mark.parametrize(
    "use",
    [
        lambda sock: None,
        lambda sock: sock.recv(1),
        lambda sock: sock.sendall(b"GET key\r\n"),
        lambda sock: sock.sendall(b"GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"),
    ],
)
def test_what_is_not_http_is_refused_although_the_cassette_has_a_local_server(path, use):
    with Server(lambda request: b"ok") as server, Server(lambda request: b"ok") as other:
        with replay.use(path, mode="record"):
            post(by_recv, server.url + "/a")
        with pytest.raises(replay.Divergence, match=str(other.port)), replay.use(path, mode="replay"):
            post(by_recv, server.url + "/a")
            with socket.create_connection(("127.0.0.1", other.port)) as sock:
                use(sock)
    assert other.connections == 0


def test_a_recorded_wait_passes_on_the_virtual_clock(path):
    with Server(lambda request: Response(b"ok", wait_s=0.2)) as server, replay.use(path, mode="record"):
        post(by_streams, server.url + "/a")
    with replay.use(path, mode="replay"):
        start_s = time.monotonic()
        post(by_recv, server.url + "/a")
        assert 0.2 <= time.monotonic() - start_s < LIMIT_S


def test_pipelining_is_refused(path):
    with (
        Server(lambda request: b"ok") as server,
        pytest.raises(replay.UsageError, match="pipelining"),
        replay.use(path, mode="record"),
        socket.create_connection(("127.0.0.1", server.port)) as sock,
    ):
        sock.sendall(b"GET / HTTP/1.1\r\n\r\n" * 2)


def test_after_a_fault_the_stand_in_answers_for_another_host(path, lookups):
    def agent(_question):
        call = post(by_recv, f"{server.url}/v1/chat/completions")
        if call.status != 200:
            call = post(by_recv, "http://fallback.invalid:80/v1/chat/completions")
        return json.loads(call.body)["choices"][0]["message"]["content"]

    scenario = replay.Scenario(name="raw", agent=agent, input="Hi", cassette=path)
    with model_server([says("Hello.")]) as server:
        scenario.run_sync(mode="record")
    result = scenario.run_sync(faults=[faults.overloaded("model")])
    assert result.success and len(result.trace.model_calls) == 2
    assert "fallback.invalid" not in lookups
