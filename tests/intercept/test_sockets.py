"""The guard on sockets. Every address here is a test's own, or a name whose lookup is stubbed."""

import _socket
import asyncio
import contextlib
import http.server
import socket
import ssl
import tempfile
import threading
import time
from pathlib import Path

import aiohttp
import anthropic
import anyio
import pytest

import replay
from tests.support.encryption import certificate_for_loopback
from tests.support.http_clients import fetch
from tests.support.servers import Pause, Response, Server, model_server, says

GET = b"GET / HTTP/1.1\r\n\r\n"


@pytest.fixture
def path(tmp_path):
    with replay.use(tmp_path / "empty.cassette", mode="record"):
        pass
    return tmp_path / "empty.cassette"


@pytest.fixture
def server():
    with Server(lambda request: Response([Pause(0.05), b"ok"], wait_s=0.05)) as server:
        yield server


@pytest.fixture
def lookups(monkeypatch):
    """Every name is this machine, and no resolver is asked."""
    asked, real = [], _socket.getaddrinfo

    def getaddrinfo(host, *args):
        asked.append(host)
        return real("127.0.0.1", *args)

    monkeypatch.setattr(_socket, "getaddrinfo", getaddrinfo)
    for name in ("gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
        monkeypatch.setattr(socket, name, asked.append)
    return asked


def by_socket(host, port):
    with socket.create_connection((host, port), timeout=5) as sock:
        sock.sendall(GET)
        data = b""
        while b"ok" not in data:
            data += sock.recv(1000)
        return data


def by_connect_ex(host, port):
    with socket.socket() as sock:
        sock.connect_ex((host, port))


async def _streams(host, port):
    async with asyncio.timeout(5):
        reader, writer = await asyncio.open_connection(host, port)
        with contextlib.closing(writer):
            writer.write(GET)
            return await reader.readuntil(b"ok")


async def _anyio(host, port):
    with anyio.fail_after(5):
        async with await anyio.connect_tcp(host, port) as stream:
            await stream.send(GET)
            data = b""
            while b"ok" not in data:
                data += await stream.receive()
            return data


def by_streams(host, port):
    return asyncio.run(_streams(host, port))


def by_anyio(host, port):
    return asyncio.run(_anyio(host, port))


@pytest.mark.parametrize("reach", [by_socket, by_connect_ex, by_streams, by_anyio])
def test_a_client_with_no_hook_is_refused_even_if_the_agent_hides_it(path, server, reach):
    with (
        pytest.raises(replay.Divergence, match=f"127.0.0.1:{server.port}"),
        replay.use(path, mode="replay"),
        contextlib.suppress(BaseException),
    ):
        reach("127.0.0.1", server.port)
    assert server.connections == 0


@pytest.mark.parametrize(
    "look_up",
    [
        lambda name: by_socket(name, 1),
        lambda name: by_streams(name, 1),
        lambda name: socket.getaddrinfo(name, None),
        lambda name: socket.gethostbyname(name),
        lambda name: socket.gethostbyname_ex(name),
        lambda name: socket.getfqdn(name),
    ],
)
def test_a_name_is_refused_before_it_is_looked_up(path, lookups, look_up):
    with pytest.raises(replay.Divergence, match=r"db\.invalid"), replay.use(path, mode="replay"):
        look_up("db.invalid")
    assert lookups == []


@pytest.mark.parametrize("reach", [by_socket, by_streams, by_anyio])
def test_an_allowed_name_is_reached_and_no_timeout_fires_falsely(path, server, lookups, reach):
    with replay.use(path, mode="replay", allow=["db.invalid"]):
        assert b"ok" in reach("db.invalid", server.port)


def test_time_jumps_again_once_the_allowed_host_has_answered(path, server):
    async def agent():
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(GET)
        await reader.readuntil(b"0\r\n\r\n")
        start_s = time.monotonic()
        await asyncio.sleep(1000)
        writer.close()
        return time.monotonic() - start_s

    with replay.use(path, mode="replay", allow=["localhost"]):
        assert asyncio.run(agent()) == pytest.approx(1000, abs=1)


def test_allowing_one_port_allows_no_other(path, server):
    with (
        pytest.raises(replay.Divergence),
        replay.use(path, mode="replay", allow=[f"localhost:{server.port - 1}"]),
    ):
        by_socket("localhost", server.port)
    assert server.connections == 0


@pytest.mark.parametrize("client", ["httpx2", "httpx2-async", "requests", "aiohttp"])
def test_an_allowed_host_is_reached_through_a_proxy(path, server, client):
    with replay.use(path, mode="replay", allow=["origin.invalid"]):
        assert fetch(client, "http://origin.invalid/", proxy=server.url).content == b"ok"


def test_a_connection_opened_before_the_run_is_refused_when_it_is_used(path, server):
    with (
        socket.create_connection(("127.0.0.1", server.port)) as sock,
        pytest.raises(replay.Divergence),
        replay.use(path, mode="replay"),
    ):
        sock.sendall(GET)
    assert server.requests == []


def test_datagrams(path):
    with socket.socket(type=socket.SOCK_DGRAM) as collector, socket.socket(type=socket.SOCK_DGRAM) as sock:
        collector.bind(("127.0.0.1", 0))
        with pytest.raises(replay.Divergence), replay.use(path, mode="replay"):
            sock.sendto(b"refused", collector.getsockname())
        with replay.use(path, mode="replay", allow=["localhost"]):
            sock.sendto(b"allowed", collector.getsockname())
        assert collector.recv(100) == b"allowed"


@pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="This system has no Unix sockets.")
def test_a_unix_socket_is_allowed_by_its_path(path):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address = str(Path(folder, "s"))
        listener.bind(address)
        listener.listen()
        with pytest.raises(replay.Divergence, match=address), replay.use(path, mode="replay"):
            socket.socket(socket.AF_UNIX).connect(address)
        with replay.use(path, mode="replay", allow=[address]), socket.socket(socket.AF_UNIX) as sock:
            sock.connect(address)
            sock.sendall(b"hello")
            with listener.accept()[0] as accepted:
                accepted.sendall(accepted.recv(100))
            assert sock.recv(100) == b"hello"


def test_pairs_and_servers_are_not_connections_out(path):
    with replay.use(path, mode="replay"):
        left, right = socket.socketpair()
        with left, right, http.server.HTTPServer(("localhost", 0), http.server.BaseHTTPRequestHandler):
            left.sendall(b"x")
            assert right.recv(1) == b"x"
        assert asyncio.run(asyncio.to_thread(int, "1")) == 1


def test_a_background_thread_posts_to_an_allowed_collector(path, server):
    with replay.use(path, mode="replay", allow=[f"127.0.0.1:{server.port}"]) as trace:
        thread = threading.Thread(target=lambda: fetch("requests", server.url, method="POST", body=b"span"))
        thread.start()
        thread.join()
    assert [request.body for request in server.requests] == [b"span"]
    assert trace.events == []


@pytest.mark.parametrize("mode", ["record", "extend"])
@pytest.mark.parametrize("reach", [by_socket, by_streams])
def test_live_runs_let_sockets_through(path, server, mode, reach):
    with replay.use(path, mode=mode):
        assert b"ok" in reach("127.0.0.1", server.port)


ASK = b"GET /v1/realtime?key=hidden HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"


def raw_agent(port, data=ASK):
    def agent(question):
        with socket.create_connection(("127.0.0.1", port), timeout=5) as sock:
            sock.sendall(data)
            return sock.recv(1000).decode()[:8]

    return agent


def test_a_websocket_is_said_to_be_unheard(path, server):
    with pytest.raises(replay.UsageError) as unheard, replay.use(path, mode="record"):
        raw_agent(server.port)("Hi")
    note = str(unheard.value)
    assert f"A call was not heard: GET /v1/realtime went to 127.0.0.1:{server.port}" in note
    assert "hidden" not in note


def test_replay_does_not_advise_letting_an_unheard_model_through(path, server):
    scenario = replay.Scenario(name="raw", agent=raw_agent(server.port), input="Hi", cassette=path)
    with pytest.raises(replay.Divergence, match="the model was not heard") as refused:
        scenario.run_sync()
    assert "allow=" not in str(refused.value)
    assert server.connections == 0


def test_a_raw_request_that_is_accounted_for_is_not_unheard(path, server):
    ask = raw_agent(server.port)
    with replay.use(path, mode="record", tools=[ask]) as by_a_tool:
        ask("Hi")
    with replay.use(path.with_name("other.cassette"), mode="record", allow=["localhost"]) as allowed:
        raw_agent(server.port)("Hi")
    assert by_a_tool.harness.unheard == allowed.harness.unheard == []


async def test_a_hooked_client_may_use_a_connection_from_before_the_run(path, server):
    async with aiohttp.ClientSession() as session:
        await (await session.post(server.url)).read()
        with replay.use(path, mode="record") as trace:
            await (await session.post(server.url)).read()
    assert (server.connections, len(trace.events), trace.harness.unheard) == (1, 1, [])


def test_no_option_or_function_name_makes_a_client_a_server(path, server):
    def socketpair(sock):
        sock.sendall(GET)

    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.connect(("127.0.0.1", server.port))
        with pytest.raises(replay.Divergence), replay.use(path, mode="replay"):
            socketpair(sock)
    assert server.requests == []


def test_an_end_accepted_before_the_run_may_answer(path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        with socket.create_connection(listener.getsockname()) as client, listener.accept()[0] as accepted:
            with replay.use(path, mode="replay"):
                accepted.sendall(b"hello")
            assert client.recv(10) == b"hello"


def test_a_websocket_is_taken_for_the_models_only_if_no_model_was_heard(path, server):
    post = raw_agent(server.port)
    with pytest.raises(replay.UsageError, match="GET /v1/realtime"), replay.use(path, mode="record"):
        post("Hi")
    with (
        model_server([says("Hi.")]) as model,
        anthropic.Anthropic(base_url=model.url, api_key="k") as client,
        replay.use(path, mode="record") as trace,
    ):
        client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}])
        post("Hi")
    assert trace.answer == "Hi."


def test_a_saved_sendall_is_refused_and_works_again_after_the_run(path, server):
    with socket.create_connection(("127.0.0.1", server.port)) as sock:
        send = sock.sendall
        with replay.use(path, mode="replay"):
            pass
        with pytest.raises(replay.Divergence, match=str(server.port)), replay.use(path, mode="replay"):
            send(b"GET /refused HTTP/1.1\r\n\r\n")
            assert sock.recv(100) == b""
        with replay.use(path, mode="replay", allow=["localhost"]):
            send(GET)
            assert sock.recv(100).startswith(b"HTTP/1.1 200")
    assert len(server.requests) == 1


@pytest.mark.parametrize("encrypted", [False, True])
def test_http_2_under_asyncio_is_unheard_too(path, tmp_path, encrypted):
    theirs, file = certificate_for_loopback(tmp_path)

    async def agent(port):
        ours = ssl.create_default_context(cafile=file) if encrypted else None
        _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=ours)
        writer.writelines([b"PRI * HTTP/2.0\r\n\r\n"])
        writer.transport.abort()

    with (
        Server(lambda request: b"", tls=theirs if encrypted else None) as server,
        pytest.raises(replay.UsageError, match="was not heard"),
        replay.use(path, mode="record"),
    ):
        asyncio.run(agent(server.port))
