"""What is particular to one client, and to calls from many threads."""

import asyncio
import contextlib
import http.client
import io
import random
import socket
import ssl
import subprocess
import sys
import textwrap
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import anthropic
import boto3
import botocore.config
import httpx
import httpx2
import pytest
import requests
import urllib3
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

import replay
from replay import faults
from replay.cassette.store import load
from tests.support.encryption import certificate_for_loopback, tunnelling_proxy
from tests.support.http_clients import CLIENTS, fetch
from tests.support.newer import needs
from tests.support.servers import RESET, STALL, Response, Server, model_server, says

ASK = {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.cassette"


def urls(path):
    return [entry.request.url for entry in load(path).entries]


def aws(service, url):
    config = botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=5)
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(service, endpoint_url=url, region_name="us-east-1", config=config, **keys)


def getter(client, url, stack):
    """With one client for all threads, built before the run."""
    if client == "boto3":
        s3 = stack.enter_context(contextlib.closing(aws("s3", url)))
        return lambda n: s3.get_object(Bucket="b", Key=str(n))["Body"].read()
    if client == "urllib":
        return lambda n: urllib.request.urlopen(f"{url}/b/{n}").read()
    if client == "urllib3":
        pool = stack.enter_context(urllib3.PoolManager(maxsize=8))
        return lambda n: pool.request("GET", f"{url}/b/{n}").data
    shared = stack.enter_context(
        {"httpx2": httpx2.Client, "httpx": httpx.Client}.get(client, requests.Session)()
    )
    return lambda n: shared.get(f"{url}/b/{n}").content


@pytest.mark.parametrize("client", ["httpx2", "httpx", "requests", "urllib3", "urllib", "boto3"])
def test_400_calls_from_8_threads(path, client):
    numbers = list(range(400))
    with Server(lambda request: request.path) as server, contextlib.ExitStack() as stack:
        get = getter(client, server.url, stack)
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode), ThreadPoolExecutor(8) as pool:
                answers = list(pool.map(get, numbers))
            assert answers == [f"/b/{n}".encode() for n in numbers]
            assert len(server.requests) == len(urls(path)) == 400
            random.Random(0).shuffle(numbers)


async def test_400_calls_from_aiohttp_tasks(path):
    async def get(n):
        async with session.get(f"{server.url}/{n}") as response:
            return await response.text()

    with Server(lambda request: request.path) as server:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=8)) as session:
            for mode, numbers in (("record", range(400)), ("replay", range(399, -1, -1))):
                with replay.use(path, mode=mode):
                    assert await asyncio.gather(*map(get, numbers)) == [f"/{n}" for n in numbers]
                assert len(server.requests) == len(urls(path)) == 400


def test_one_cassette_serves_each_httpx_its_own_classes(path):
    with Server(lambda request: b"ok") as server, replay.use(path, mode="record"):
        httpx2.get(server.url)
    for module in (httpx, httpx2):
        with replay.use(path, mode="replay"):
            assert type(module.get(server.url)) is module.Response
        with (
            replay.use(path, mode="replay", faults=[faults.timeout("http")]),
            pytest.raises(module.ReadTimeout),
        ):
            module.get(server.url)


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_takes_wire_faults_as_it_would_real_ones(path, client):
    with Server(lambda request: {"ok": True}) as server, replay.use(path, mode="record"):
        fetch(client, server.url)
    for fault, reply in [
        (faults.timeout, STALL),
        (faults.reset, RESET),
        (faults.overloaded, Response(b"", 503)),
    ]:
        timeout_s = 0.05 if reply is STALL else 5
        with Server(lambda request, reply=reply: reply) as broken:
            real = fetch(client, broken.url, timeout_s=timeout_s)
        with replay.use(path, mode="replay", faults=[fault("http", times=None)]):
            served = fetch(client, server.url, timeout_s=timeout_s)
        assert (served.status, type(served.error)) == (real.status, type(real.error))


def test_a_mock_transport_is_recorded_like_a_server(path):
    seen = []

    def handler(request):
        seen.append(request.url.path)
        if request.url.path == "/broken":
            raise httpx2.WriteError("no way")
        return httpx2.Response(200, json={"n": len(seen)})

    client = httpx2.Client(transport=httpx2.MockTransport(handler), base_url="http://mock.invalid")
    for mode in ("record", "replay"):
        with replay.use(path, mode=mode):
            assert client.get("/a").json() == {"n": 1}
            with pytest.raises(httpx2.WriteError, match="no way"):
                client.get("/broken")
    assert seen == ["/a", "/broken"]


def test_a_transport_built_on_another_client_is_seen_once(path):
    class ThroughRequests(httpx2.BaseTransport):
        def handle_request(self, request):
            return httpx2.Response(200, content=requests.get(str(request.url)).content)

    client = httpx2.Client(transport=ThroughRequests())
    with Server(lambda request: b"ok") as server:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode):
                assert client.get(server.url).text == "ok"
    assert len(urls(path)) == len(server.requests) == 1


def test_a_retrying_transport_meets_the_fault(path):
    class Retrying(httpx2.BaseTransport):
        def __init__(self):
            self.inner = httpx2.HTTPTransport()
            self.statuses = []

        def handle_request(self, request):
            response = self.inner.handle_request(request)
            self.statuses.append(response.status_code)
            return self.handle_request(request) if response.status_code >= 500 else response

    transport = Retrying()
    client = httpx2.Client(transport=transport)
    with Server(lambda request: b"ok") as server, replay.use(path, mode="record"):
        client.get(server.url)
    with replay.use(path, mode="replay", faults=[faults.server_error("http")]):
        assert client.get(server.url).text == "ok"
    assert transport.statuses == [200, 500, 200]
    client.close()


@pytest.mark.parametrize("through", ["starlette", "asgi", "wsgi"])
def test_a_test_client_passes_into_the_app(path, through):
    def answer():
        return anthropic.Anthropic(base_url=server.url, api_key="test").messages.create(**ASK).content[0].text

    def wsgi_app(environ, start_response):
        start_response("200 OK", [])
        return [answer().encode()]

    app = Starlette(routes=[Route("/", lambda request: PlainTextResponse(answer()))])

    def ask():
        if through == "starlette":
            return TestClient(app).get("/")
        if through == "wsgi":
            return httpx2.Client(transport=httpx2.WSGITransport(wsgi_app)).get("http://app.invalid/")
        return asyncio.run(httpx2.AsyncClient(transport=httpx2.ASGITransport(app)).get("http://app.invalid/"))

    with model_server([says("Hi.")]) as server:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode):
                assert ask().text == "Hi."
    assert urls(path) == [server.url + "/v1/messages"]
    assert len(server.requests) == 1


async def _aiohttp_upload(url, content):
    form = aiohttp.FormData()
    form.add_field("file", io.BytesIO(content), filename="a.bin")
    async with aiohttp.ClientSession() as session, session.post(url, data=form) as response:
        return await response.read()


@pytest.mark.parametrize(
    "upload",
    [
        lambda url, content: httpx2.post(url, files={"file": io.BytesIO(content)}).content,
        lambda url, content: requests.post(url, files={"file": io.BytesIO(content)}).content,
        lambda url, content: asyncio.run(_aiohttp_upload(url, content)),
    ],
    ids=["httpx2", "requests", "aiohttp"],
)
def test_multipart_matches_on_content_whatever_the_boundary(path, upload):
    with Server(lambda request: b"stored") as server, replay.use(path, mode="record"):
        upload(server.url, b"\xff\x00one")
    assert b"\xff\x00one" in server.requests[0].body
    assert b"replay-boundary" not in server.requests[0].body
    with replay.use(path, mode="replay"):
        assert upload(server.url, b"\xff\x00one") == b"stored"
    with pytest.raises(replay.Divergence), replay.use(path, mode="replay"):
        upload(server.url, b"\xff\x00two")


@pytest.mark.parametrize("response", [STALL, Response([b"one", STALL])], ids=["no headers", "in the body"])
@pytest.mark.parametrize("client", ["httpx2", "aiohttp"])
async def test_a_call_that_was_given_up_on_never_ends(path, client, response):
    async def get():
        if client == "httpx2":
            async with httpx2.AsyncClient() as session:
                await asyncio.wait_for(session.get(server.url), 0.2)
        else:
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=0.2)) as session:
                await (await session.get(server.url)).read()

    with Server(lambda request: response) as server:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode), pytest.raises(TimeoutError):
                await get()
    assert [entry.reply.failure.kind for entry in load(path).entries] == ["cancelled"]


@pytest.mark.parametrize("client", ["httpx2", "requests"])
def test_a_response_left_open_is_stored_when_the_run_ends(path, client):
    with Server(lambda request: Response([b"one", STALL])) as server, httpx2.Client() as session:
        with replay.use(path, mode="record"):
            if client == "httpx2":
                response = session.send(session.build_request("GET", server.url), stream=True)
                parts = response.iter_raw()
            else:
                response = requests.get(server.url, stream=True)
                parts = response.iter_content(None)
            assert next(parts) == b"one"
        response.close()
    (entry,) = load(path).entries
    assert (entry.reply.body, entry.reply.closed_early) == (b"one", True)


def test_urllib3s_own_retries_are_calls(path):
    statuses = iter([503, 200])
    session = requests.Session()
    session.mount(
        "http://", requests.adapters.HTTPAdapter(max_retries=urllib3.Retry(2, status_forcelist=[503]))
    )
    with Server(lambda request: Response(b"ok", next(statuses))) as server, session:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode):
                assert session.get(server.url).status_code == 200
        assert [entry.reply.status for entry in load(path).entries] == [503, 200]
        assert server.connections == 1


def test_boto3_uploads_and_checksums(path):
    body = b'{"TableNames": ["private-table"]}'

    def handler(request):
        return Response(body, headers={"x-amz-crc32": str(zlib.crc32(body))}) if request.path == "/" else b""

    tables = []
    with Server(handler) as server:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode, redact=["private-table"]):
                aws("s3", server.url).put_object(Bucket="b", Key="k", Body=io.BytesIO(b"file"))
                tables += aws("dynamodb", server.url).list_tables()["TableNames"]
    assert [request.body for request in server.requests] == [b"file", b"{}"]
    assert tables[0] == "private-table"
    assert tables[1].startswith("[redacted")


def test_a_client_imported_inside_the_run_is_hooked_and_no_other_is_imported(path):
    script = """
        import sys, replay
        for mode in ("record", "replay"):
            with replay.use(sys.argv[1], mode=mode):
                import requests
                print(requests.get(sys.argv[2]).text)
        print(*{"httpx", "httpx2", "aiohttp", "anthropic", "openai", "botocore", "vcr"} & set(sys.modules))
    """
    with Server(lambda request: b"ok") as server:
        command = [sys.executable, "-c", textwrap.dedent(script), str(path), server.url]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.stdout.split() == ["ok", "ok"], result.stderr
    assert len(server.requests) == 1


def test_a_run_leaves_nothing_patched(path):
    owners = [socket, socket.socket, ssl.SSLSocket, httpx2, httpx2.Client, httpx2.HTTPTransport]
    owners += [httpx2.MockTransport, http.client.HTTPConnection, aiohttp.BaseConnector, anthropic.Anthropic]
    client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200)))
    before = [dict(vars(owner)) for owner in owners], list(sys.meta_path)
    with replay.use(path, mode="record"):
        client.get("http://mock.invalid")
    assert ([dict(vars(owner)) for owner in owners], sys.meta_path) == before


@pytest.fixture
def tls(tmp_path):
    return certificate_for_loopback(tmp_path)


@pytest.mark.parametrize("client", ["httpx2", "httpx-async", "sdk-aiohttp", "aiohttp", "requests", "urllib"])
def test_a_certificate_is_verified_while_recording(path, tls, client):
    with Server(lambda request: b"ok", tls=tls[0]) as server, replay.use(path, mode="record"):
        live = fetch(client, server.url)
    with replay.use(path, mode="replay"):
        served = fetch(client, server.url)
    assert "CERTIFICATE_VERIFY_FAILED" in str(live.error)
    assert served.seen == live.seen


@pytest.mark.parametrize("client", ["httpx2", "httpx-async", "sdk-aiohttp", "requests", "urllib"])
def test_https(path, tls, client, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", tls[1])
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", tls[1])
    with Server(lambda request: b"ok", tls=tls[0]) as server:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode):
                call = fetch(client, server.url + "/a")
            assert (call.content, call.error) == (b"ok", None)
    assert urls(path) == [server.url + "/a"]


@pytest.mark.parametrize("client", ["httpx2", "requests", "urllib"])
def test_https_through_a_tunnel(path, tls, client, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", tls[1])
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", tls[1])
    with Server(lambda request: b"ok", tls=tls[0]) as server, tunnelling_proxy(server.port) as proxy:
        url = server.url + "/a"
        with replay.use(path, mode="record"):
            live = fetch(client, url, proxy=proxy)
    assert (live.content, live.error, urls(path)) == (b"ok", None, [url])
    for through in (proxy, None):
        with replay.use(path, mode="replay"):
            assert fetch(client, url, proxy=through).seen == live.seen


def test_clients_built_in_replay_load_no_certificates_and_share_no_settings(path, tls, monkeypatch):
    needs("anthropic>=0.55")
    with replay.use(path, mode="record"):
        pass
    loads = []
    with monkeypatch.context() as patch, replay.use(path, mode="replay"):
        patch.setattr(ssl.SSLContext, "load_verify_locations", lambda *args, **kwargs: loads.append(args))
        trusting, strict = httpx2.Client(), httpx2.Client()
        anthropic.AsyncAnthropic(http_client=anthropic.DefaultAioHttpClient())
    assert loads == []
    trusting._transport._pool._ssl_context.load_verify_locations(tls[1])
    with Server(lambda request: b"ok", tls=tls[0]) as server, trusting, strict:
        assert trusting.get(server.url).text == "ok"
        with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            strict.get(server.url)
