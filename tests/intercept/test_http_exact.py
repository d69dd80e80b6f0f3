"""Every client sees in replay what it saw from the real server, which by then has stopped."""

import gzip
import logging
import threading
import time
import zlib

import pytest

import replay
from replay.cassette.store import load
from tests.support.http_clients import CLIENTS, fetch
from tests.support.servers import CLOSE, RESET, STALL, Pause, Response, Server

pytestmark = pytest.mark.filterwarnings("error:Exception ignored.*HTTPResponse")

every_client = pytest.mark.parametrize("client", CLIENTS)
BINARY = bytes(range(256)) * 1200
EVENTS = [f"data: {n}\n\n".encode() for n in range(6)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.cassette"


def replies(path):
    return [entry.reply for entry in load(path).entries]


def both(path, handler, call):
    with Server(handler) as server, replay.use(path, mode="record"):
        live = call(server.url)
    with replay.use(path, mode="replay") as trace:
        served = call(server.url)
    assert served.seen == live.seen
    assert not trace.unplayed
    # Under the SDKs' transport, aiohttp sends a GET again by itself when the connection drops.
    assert len(replies(path)) == max(1, len(server.requests)) or served.client == "sdk-aiohttp"
    return served


@every_client
@pytest.mark.parametrize(
    "response",
    [Response(BINARY), Response({"a": "한"}, 404), Response(b"", 204), Response([b"a", b"b"])],
    ids=["binary", "error", "no content", "chunked"],
)
def test_whole_replies(path, client, response):
    served = both(path, lambda request: response, lambda url: fetch(client, url + "/a"))
    assert (served.status, served.error) == (response.status, None)
    assert served.content == replies(path)[0].body


@every_client
def test_head_keeps_the_length_of_the_body_that_it_leaves_out(path, client):
    served = both(path, lambda request: b"12345", lambda url: fetch(client, url, method="HEAD"))
    assert (served.content, served.headers["content-length"]) == (b"", "5")


@every_client
@pytest.mark.parametrize(
    ("response", "kind", "content"),
    [
        (RESET, "reset", b""),
        (CLOSE, "protocol", b""),
        (STALL, "timeout", b""),
        (Response([*EVENTS, RESET]), "reset", b"".join(EVENTS)),
        (Response([*EVENTS, CLOSE]), "protocol", b"".join(EVENTS)),
        (Response([*EVENTS, STALL]), "timeout", b"".join(EVENTS)),
    ],
    ids=["reset", "close", "stall", "reset after six", "close after six", "stall after six"],
)
def test_failures_replay_as_the_same_exceptions(path, client, response, kind, content):
    # What comes before a stall must arrive in time on a busy machine too.
    timeout_s = (1.5 if content else 0.3) if kind == "timeout" else 5
    served = both(path, lambda request: response, lambda url: fetch(client, url, timeout_s=timeout_s))
    assert served.error is not None
    assert served.content == content
    # The SDKs' aiohttp transport folds several failures into one class.
    assert replies(path)[0].failure.kind == kind or client == "sdk-aiohttp"


@every_client
def test_refused_connection(path, client):
    with Server(lambda request: b"") as stopped:
        pass
    served = both(path, None, lambda url: fetch(client, stopped.url))
    assert served.error is not None
    assert replies(path)[0].failure.kind == "refused"


@every_client
def test_events_pass_as_they_come_and_replay_with_their_timing(path, client):
    first_seen = threading.Lock()
    first_seen.acquire()
    moments = []

    def events():
        yield b"one"
        assert first_seen.acquire(timeout=5)
        yield Pause(0.05)
        yield b"two"

    def on_part(part):
        # A log record bears the virtual time. Our own look at the clock would get its recorded reading.
        moments.append(logging.makeLogRecord({}).created)
        if len(moments) == 1:
            first_seen.release()

    served = both(path, lambda request: Response(events()), lambda url: fetch(client, url, on_part=on_part))
    assert served.parts == [b"one", b"two"]
    recorded_s = replies(path)[0].chunks[1].wait_s
    assert recorded_s > 0
    assert moments[3] - moments[2] == pytest.approx(recorded_s, abs=0.002)


@pytest.mark.parametrize("client", ["httpx2", "httpx2-async", "requests"])
def test_a_slow_reader_is_no_timeout(path, client):
    def call(url):
        return fetch(client, url, timeout_s=1, on_part=lambda part: part == b"one" and time.sleep(1.05))

    served = both(path, lambda request: Response([b"one", Pause(0.02), b"two"]), call)
    assert (served.content, served.error) == (b"onetwo", None)


@every_client
def test_a_shorter_timeout_than_the_recorded_wait_fires(path, client):
    with Server(lambda request: Response(b"late", wait_s=0.1)) as server:
        real = fetch(client, server.url, timeout_s=0.02)
        with replay.use(path, mode="record"):
            fetch(client, server.url)
    with replay.use(path, mode="replay"):
        served = fetch(client, server.url, timeout_s=0.02)
    assert real.error is not None
    assert type(served.error) is type(real.error)


@every_client
def test_early_close_is_kept_and_reading_past_it_diverges(path, client):
    urls = []

    def call(url):
        urls.append(url)
        return fetch(client, url, on_part=lambda part: True)

    assert both(path, lambda request: Response([b"one", STALL]), call).parts == [b"one"]
    assert replies(path)[0].closed_early
    with pytest.raises(replay.Divergence, match="read more"), replay.use(path, mode="replay"):
        fetch(client, urls[0])


@pytest.mark.parametrize("client", [name for name in CLIENTS if name not in ("urllib", "http.client")])
@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_bodies_are_stored_decoded(path, client, coding, pack):
    response = Response(pack(b'{"a": 1}'), headers={"Content-Encoding": coding})
    served = both(path, lambda request: response, lambda url: fetch(client, url))
    assert served.content == replies(path)[0].body == b'{"a": 1}'
    assert "content-encoding" not in served.headers
    assert served.headers["content-length"] == "8"


def test_a_client_that_does_not_decompress_gets_gzip_again(path):
    response = Response(gzip.compress(b"text"), headers={"Content-Encoding": "gzip"})
    with Server(lambda request: response) as server, replay.use(path, mode="record"):
        fetch("urllib", server.url)
    with replay.use(path, mode="replay"):
        served = fetch("urllib", server.url)
    assert replies(path)[0].body == gzip.decompress(served.content) == b"text"
    assert served.headers["content-encoding"] == "gzip"


@every_client
def test_streamed_uploads(path, client):
    def call(url):
        return fetch(client, url, method="POST", body=iter([b"up", b"load"]))

    assert both(path, lambda request: request.body.upper(), call).content == b"UPLOAD"


@pytest.mark.parametrize("client", [name for name in CLIENTS if name != "http.client"])
def test_each_hop_of_a_redirect_is_a_call(path, client):
    def handler(request):
        return Response(b"", 302, {"Location": "/new"}) if request.path == "/old" else b"here"

    assert both(path, handler, lambda url: fetch(client, url + "/old")).content == b"here"
    assert [reply.status for reply in replies(path)] == [302, 200]


@pytest.mark.parametrize("client", [name for name in CLIENTS if name != "http.client"])
def test_recorded_through_a_proxy_and_replayed_with_none(path, client):
    url = "http://origin.invalid/a?b=1"
    with Server(lambda request: request.target) as proxy, replay.use(path, mode="record"):
        fetch(client, url, proxy=proxy.url)
    assert [entry.request.url for entry in load(path).entries] == [url]
    with replay.use(path, mode="replay"):
        assert fetch(client, url).content == url.encode()


@every_client
def test_an_allowed_host_is_neither_recorded_nor_replayed(path, client):
    with Server(lambda request: Response(b"live", wait_s=0.02)) as server:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode, allow=[f"localhost:{server.port}"]):
                call = fetch(client, server.url)
            assert (call.content, call.error) == (b"live", None)
    assert len(server.requests) == 2
    assert replies(path) == []


@every_client
def test_an_unrecorded_call_reaches_nothing(path, client):
    with Server(lambda request: b"ok") as server:
        with replay.use(path, mode="record"):
            fetch(client, server.url + "/recorded")
        with pytest.raises(replay.Divergence, match="/other"), replay.use(path, mode="replay"):
            fetch(client, server.url + "/other")
    assert server.connections == 1


@pytest.mark.parametrize("client", ["httpx", "aiohttp"])
def test_a_reply_that_came_just_at_the_limit_is_in_time(path, client):
    with Server(lambda request: Response([b"ok"], wait_s=0.02)) as server, replay.use(path, mode="record"):
        fetch(client, server.url)
    (reply,) = replies(path)
    limit_s = max(reply.wait_s, *(chunk.wait_s for chunk in reply.chunks))
    with replay.use(path, mode="replay"):
        assert fetch(client, server.url, timeout_s=limit_s).content == b"ok"
