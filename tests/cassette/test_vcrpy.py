"""Files that the real vcrpy and cassetter write are read, and the real vcrpy replays what we write."""

import codecs
import dataclasses
import gc
import gzip
import http.client
import io
import json
import zlib

import cassetter
import httpx
import pytest
import requests
import vcr
import yaml
import zstandard

import replay
from replay.cassette import conversion, store
from replay.cassette.requests import body_of
from tests.cassette.samples import every_record
from tests.cassette.test_redaction import KEY, RANDOM
from tests.support.servers import Response, Server

ANSWER = {"text": "램프\r\nyes", "day": "2026-01-02", "code": "1e5", "price": 19.5, "none": None}
EVENTS = b'event: a\ndata: {"n": 1}\n\ndata: [DONE]\n\n'
PHOTO = b"\x89PNG\xff\0"
JSON = {"Content-Type": "application/json"}


def shop(request):
    return {
        "/json": Response(ANSWER, 201),
        "/gzip": Response(
            gzip.compress(json.dumps(ANSWER).encode()), headers=JSON | {"Content-Encoding": "gzip"}
        ),
        "/events": Response([EVENTS[:9], EVENTS[9:]], headers={"Content-Type": "text/event-stream"}),
        "/photo": Response(PHOTO, headers={"Content-Type": "image/png"}),
        "/nothing": Response(b"", 404),
    }.get(request.path) or Response({"key": KEY}, headers={"sEt-CoOkIe": f"sid={RANDOM}"})


def visit(url, *, binary=True, client=requests):
    answer = client.post(url + "/json", json={"z": 1, "a": "램프"})
    assert (answer.status_code, answer.json()) == (201, ANSWER)
    assert client.get(url + "/events?a=1&b=2").content == EVENTS
    assert client.get(url + "/nothing").status_code == 404
    if binary:
        assert client.get(url + "/gzip").json() == ANSWER
        assert client.get(url + "/photo").content == PHOTO


def secret_call(url, key=RANDOM):
    return requests.post(
        f"{url}/bot123456789:{RANDOM}/secret?key={key}", json={"prompt": KEY}, headers={"x-api-key": key}
    )


def everything_in(path):
    cassette = store.load(path)
    return repr([cassette, [body_of(entry.request) for entry in cassette.entries]])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The server has stopped by the time these are read."""
    folder = tmp_path_factory.mktemp("foreign")
    with Server(shop) as server:
        for name, client in (("vcrpy.yaml", requests), ("vcrpy-httpx.yaml", httpx)):
            with vcr.use_cassette(folder / name):
                visit(server.url, client=client)
        with vcr.use_cassette(folder / "vcrpy.json", serializer="json"):
            visit(server.url, binary=False)
        for name in ("cassetter.yaml", "cassetter.toml"):
            with cassetter.use_cassette(str(folder / name), record_mode="all"):
                visit(server.url, client=httpx)
        with vcr.use_cassette(folder / "secret.yaml"):
            secret_call(server.url)
    return folder, server.url


@pytest.mark.parametrize(
    "resave",
    [bytes, lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"), gzip.compress],
    ids=["as-written", "bom-crlf", "gzip"],
)
@pytest.mark.parametrize(
    "name", ["vcrpy.yaml", "vcrpy-httpx.yaml", "vcrpy.json", "cassetter.yaml", "cassetter.toml"]
)
def test_another_recorders_file_replays_directly_and_after_import(recorded, tmp_path, name, resave):
    folder, url = recorded
    source = tmp_path / "no-suffix"
    source.write_bytes(resave((folder / name).read_bytes()))
    assert store.load(source).layout.lower() == name.replace("-httpx", "").replace(".", " ")
    conversion.convert(source, tmp_path / "a.cassette")
    for path in (source, tmp_path / "a.cassette"):
        with replay.use(path, mode="replay"):
            visit(url, binary=name != "vcrpy.json", client=httpx)


@pytest.mark.parametrize("mode", ["record", "extend"])
def test_another_recorders_file_is_read_only(recorded, mode):
    with (
        pytest.raises(replay.CassetteError, match="read-only"),
        replay.use(recorded[0] / "vcrpy.yaml", mode=mode),
    ):
        pass


@pytest.mark.parametrize("name", ["vcrpy.yaml", "vcrpy.json", "cassetter.yaml", "cassetter.toml"])
def test_damage_to_another_recorders_file_gives_no_other_exception(recorded, tmp_path, name):
    """Those formats have no checksum, so some damage can't be seen."""
    whole, path, refusals = (recorded[0] / name).read_bytes(), tmp_path / name, 0
    for at in range(0, len(whole), 17):
        for damaged in (whole[:at], whole[:at] + b"[{:-\xff*&!"[at % 8 :][:1] + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                everything_in(path)
            except replay.CassetteError as error:
                assert str(path) in str(error)
                refusals += 1
    assert refusals > 20


def one_call(path, body, headers=None):
    request = {"method": "GET", "uri": "http://shop.test/", "body": None, "headers": {}}
    response = {"status": {"code": 200.0}, "headers": headers or {}, "body": {"string": body}}
    path.write_text(yaml.dump({"interactions": [{"request": request, "response": response}]}))
    return path


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", bytes),
        ("gzip", lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:])),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("zstd", zstandard.compress),
        ("identity", gzip.compress),
    ],
)
def test_served_headers_agree_with_served_bytes(tmp_path, coding, compress):
    answer = {"numbers": list(range(3000))}
    headers = {"Content-Encoding": [coding], "Content-Length": ["1"]}
    with replay.use(
        one_call(tmp_path / "a.yaml", compress(json.dumps(answer).encode()), headers), mode="replay"
    ):
        response = httpx.get("http://shop.test/")
    assert (response.json(), response.headers["content-type"]) == (answer, "application/json")
    assert "content-encoding" not in response.headers
    assert int(response.headers.get("content-length", len(response.content))) == len(response.content)


def test_a_python_tag_runs_nothing(tmp_path):
    path = one_call(tmp_path / "a.yaml", "ok")
    path.write_text(path.read_text() + f"extra: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']\n")
    assert store.load(path).entries[0].reply.body == b"ok"
    assert list(tmp_path.iterdir()) == [path]


def test_an_upload_from_a_file_object(tmp_path):
    with Server(shop) as server, vcr.use_cassette(tmp_path / "a.yaml"):
        requests.post(server.url + "/json", data=io.BytesIO(PHOTO))
    assert body_of(store.load(tmp_path / "a.yaml").entries[0].request) == PHOTO


def test_import_and_export_redact(recorded, tmp_path):
    source = recorded[0] / "secret.yaml"
    assert RANDOM in source.read_text()
    conversion.convert(source, tmp_path / "a.jsonl")
    conversion.export_vcr(store.load(source), tmp_path / "a.yaml")
    for name in ("a.jsonl", "a.yaml"):
        assert RANDOM not in (tmp_path / name).read_text() + everything_in(tmp_path / name)
    for key in (RANDOM, "dummy"):
        with replay.use(tmp_path / "a.jsonl", mode="replay"):
            assert secret_call(recorded[1], key).json() == {"key": "[redacted:key]"}


@pytest.mark.parametrize("client", [requests, httpx], ids=["requests", "httpx"])
def test_stock_vcrpy_replays_an_export(tmp_path, client):
    with Server(shop) as server, replay.use(tmp_path / "a.cassette", mode="record"):
        visit(server.url, client=client)
    conversion.export_vcr(store.load(tmp_path / "a.cassette"), tmp_path / "a.yaml")
    options = {"record_mode": "none", "match_on": ["method", "uri", "body"]}
    with vcr.use_cassette(tmp_path / "a.yaml", **options) as cassette:
        visit(server.url, client=client)
    assert cassette.all_played


def test_an_export_says_what_it_left_out_and_replaces_no_cassette_of_ours(tmp_path):
    for _ in range(2):
        lost = [
            phrase.partition(" (")[0] for phrase in conversion.export_vcr(every_record(), tmp_path / "a.yaml")
        ]
        assert lost[:4] == ["1 tool call", "1 approval", "1 failed call", "1 branch"]
    store.save(tmp_path / "a.cassette", every_record())
    with pytest.raises(replay.CassetteError, match="won't replace"):
        conversion.export_vcr(every_record(), tmp_path / "a.cassette")
    assert store.load(tmp_path / "a.cassette") == every_record()


def persisting(**options):
    recorder = vcr.VCR(**options)
    replay.VcrPersister.register(recorder)
    return recorder


@pytest.mark.parametrize("match_on", [vcr.VCR().match_on, ["method", "uri", "body"]], ids=["default", "body"])
def test_the_persister_stores_compact_redacted_cassettes(tmp_path, match_on):
    path = tmp_path / "a.yaml"
    with Server(shop) as server, persisting(match_on=match_on).use_cassette(path):
        visit(server.url)
        assert secret_call(server.url).json() == {"key": KEY}
    assert store.is_ours(path)
    assert RANDOM not in everything_in(path)
    for key in (RANDOM, "dummy"):
        with persisting(match_on=match_on, record_mode="none").use_cassette(path) as cassette:
            visit(server.url)
            assert secret_call(server.url, key).json() == {"key": "[redacted:key]"}
        assert cassette.all_played
    with replay.use(path, mode="replay"):
        visit(server.url)
        secret_call(server.url)


def test_the_persister_matches_raw_bodies_from_httpx(tmp_path):
    with Server(shop) as server:
        for _ in range(2):
            with persisting(match_on=["uri", "raw_body"]).use_cassette(tmp_path / "a.yaml"):
                visit(server.url, client=httpx)
    assert len(server.requests) == 5


def test_the_persister_reads_a_suites_old_files_and_converts_one_when_it_grows(tmp_path):
    path = tmp_path / "a.yaml"
    with Server(shop) as server:
        with vcr.use_cassette(path):
            visit(server.url)
        with persisting(record_mode="none").use_cassette(path):
            visit(server.url)
        assert not store.is_ours(path)
        with persisting(record_mode="new_episodes").use_cassette(path):
            visit(server.url)
            secret_call(server.url)
    assert (store.is_ours(path), len(store.load(path).entries), len(server.requests)) == (True, 6, 6)


def test_the_persister_never_records_over_a_damaged_file_or_a_cassette_with_tools(tmp_path):
    (tmp_path / "empty.yaml").touch()
    store.save(tmp_path / "tools.yaml", every_record())
    unpatched = http.client.HTTPConnection
    for name, cause in (("empty.yaml", "is empty"), ("tools.yaml", "would lose")):
        before = (tmp_path / name).read_bytes()
        with (
            Server(shop) as server,
            pytest.raises(replay.CassetteError, match=cause),
            persisting(record_mode="new_episodes").use_cassette(tmp_path / name),
        ):
            secret_call(server.url)
        assert (tmp_path / name).read_bytes() == before
    # After a failed save vcrpy unpatches only when it is collected, which would be during some later test.
    gc.collect()
    assert http.client.HTTPConnection is unpatched


def test_the_persister_keeps_metadata_whether_or_not_vcrpy_knows_of_it(tmp_path):
    path = tmp_path / "shop.yaml"
    with Server(shop) as server:
        with persisting().use_cassette(path):
            secret_call(server.url)
        store.save(path, dataclasses.replace(store.load(path), metadata={"seed": 7}))
        with persisting(record_mode="all").use_cassette(path):
            requests.get(server.url + "/more")
    assert store.load(path).entries[-1].request.url.endswith("/more")
    assert store.load(path).metadata == {"seed": 7}


def test_the_persister_under_pytest_recording(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest(
        """
        import replay

        def pytest_recording_configure(config, vcr):
            replay.VcrPersister.register(vcr)
        """
    )
    with Server(shop) as server:
        pytester.makepyfile(
            test_shop=f"""
            import pytest, requests

            @pytest.mark.vcr
            def test_price():
                assert requests.get("{server.url}/json?key={RANDOM}").json()["price"] == 19.5
            """
        )
        run = ("-p", "pytest_recording.plugin")
        pytester.runpytest_inprocess(*run, "--record-mode=once").assert_outcomes(passed=1)
    path = pytester.path / "cassettes/test_shop/test_price.yaml"
    assert store.is_ours(path)
    assert RANDOM not in everything_in(path)
    pytester.runpytest_inprocess(*run).assert_outcomes(passed=1)
