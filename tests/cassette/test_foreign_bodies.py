"""Whatever vcrpy or cassetter recorded matches when the same client sends it again, and nothing else does."""

import asyncio
import gzip
import io

import aiohttp
import cassetter
import pytest
import requests
import vcr
import yaml

import replay
from replay.cassette import conversion
from tests.support.newer import needs
from tests.support.servers import Response, Server

ARCHIVE = gzip.compress(b"a,b", mtime=0)
REPLIES = {
    "/moved": Response(b"", 302, {"Location": "/archive"}),
    "/archive": Response(ARCHIVE, headers={"Content-Type": "text/csv"}),
    "/packed": Response(
        gzip.compress(ARCHIVE), headers={"Content-Type": "application/gzip", "Content-Encoding": "gzip"}
    ),
}
RECORDERS = {
    "vcrpy": vcr.use_cassette,
    "cassetter": lambda path: cassetter.use_cassette(path, record_mode="all"),
}


def by_requests(url, word):
    sent = [
        {"files": {"photo": ("a.png", b"\x89PNG\xff\0" + word.encode())}, "data": {"name": "lamp"}},
        {"data": {"tag": [word, "램프 &"], "note": "", "password": "hunter22"}},
        {"data": f"café {word}".encode("latin-1")},
        {"data": f"cafe\u0301 {word}".encode()},
        {"data": gzip.compress(word.encode()), "headers": {"Content-Encoding": "gzip"}},
        {"json": f"램프 {word}"},
        {"json": {"text": f"cafe\u0301 {word}", "big": 2**70 + 1, "password": {"type": "string"}}},
        {"params": [("a", word), ("a", "2"), ("b", ""), ("api_key", "abcdef123456")]},
    ]
    yield from (
        lambda n=n, each=each: requests.post(f"{url}/{n}", **each).content for n, each in enumerate(sent)
    )


def by_aiohttp(url, word):
    async def post(path, options):
        async with aiohttp.ClientSession() as session, session.post(url + path, **options) as reply:
            return await reply.read()

    sent = [
        {"data": {"count": 1, "word": word}},
        {"data": {"tag": [word, "b"]}},
        {"json": [[word], ["b"]]},
        {"json": f"램프 {word}"},
    ]
    yield from (lambda n=n, each=each: asyncio.run(post(f"/{n}", each)) for n, each in enumerate(sent))


@pytest.mark.filterwarnings("ignore::replay.errors.ReplayWarning")
@pytest.mark.parametrize("client", [by_requests, by_aiohttp])
@pytest.mark.parametrize("recorder", RECORDERS)
def test_the_same_request_matches_and_another_does_not(tmp_path, recorder, client):
    if (recorder, client) == ("vcrpy", by_aiohttp):
        needs("vcrpy>=8")  # An older one stores no body for `json=`.
    source, imported = tmp_path / "a.yaml", tmp_path / "a.cassette"
    with Server(lambda request: request.path) as server, RECORDERS[recorder](str(source)):
        answers = [send() for send in client(server.url, "red")]
    conversion.convert(source, imported)
    for path in (source, imported):
        with replay.use(path, mode="replay"):
            assert [send() for send in client(server.url, "red")] == answers
    for send in client(server.url, "blue"):
        with pytest.raises(replay.Divergence), replay.use(source, mode="replay"):
            send()


@pytest.mark.parametrize("recorder", RECORDERS)
def test_an_archive_stays_one_also_after_a_redirect(tmp_path, recorder):
    async def visit():
        async with aiohttp.ClientSession() as session:
            bodies = [await (await session.get(server.url + path)).read() for path in ("/moved", "/packed")]
            await session.put(server.url + "/upload", data=io.BytesIO(b"\xff\0"))
            return bodies

    with (
        Server(lambda request: REPLIES.get(request.path, "ok")) as server,
        RECORDERS[recorder](str(tmp_path / "a.yaml")),
    ):
        asyncio.run(visit())
    with replay.use(tmp_path / "a.yaml", mode="replay"):
        assert asyncio.run(visit()) == [ARCHIVE, ARCHIVE]


def test_a_parsed_body_whose_quotes_were_taken_to_ascii(tmp_path):
    def body(text):
        return {"model": "m", "messages": [{"role": "user", "content": text}]}

    url = "http://model.test/v1/chat/completions"
    request = {"method": "POST", "uri": url, "headers": {}, "parsed_body": body('Say "hi" -- now...')}
    response = {"status": {"code": 200}, "headers": {}, "parsed_body": {"choices": []}}
    (tmp_path / "a.yaml").write_text(
        yaml.dump({"interactions": [{"request": request, "response": response}]})
    )
    with replay.use(tmp_path / "a.yaml", mode="replay"):
        assert requests.post(url, json=body("Say “hi” — now…")).json() == {"choices": []}
