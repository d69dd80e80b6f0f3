"""Requests that hold secrets, or values that only look like them. Every secret here is made up."""

import dataclasses
import json
import re
import urllib.request
from urllib.parse import quote

import pytest

import replay
from replay.cassette import store
from tests.support.servers import Response, Server

FIRST, SECOND = "9fceb02d0ae598e95dc970b74767f19372d61af8", "1a410efbd13591db07496601ebc7a059dd55cfe9"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.jsonl"


def send(url, body=None):
    with urllib.request.urlopen(url, body and body.encode()) as reply:
        return reply.read().decode()


@pytest.fixture
def recorded(path):
    """Records requests to a server that counts them. Gives a function that replays others."""

    def record(*queries, body=None, **options):
        answers = iter(range(len(queries)))
        server = Server(lambda request: Response(body=[str(next(answers))]))
        with server, replay.use(path, mode="record", **options):
            for query in queries:
                send(f"{server.url}/o?{query}", body)

        def play(*queries, body=None):
            with replay.use(path, mode="replay", **options):
                return [send(f"{server.url}/o?{query}", body) for query in queries]

        return play

    return record


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("key=reports/b.pdf", "key=payroll/a.pdf"),
        ("key=users%2F8f3a91c2%2Favatar", "key=users%2F77b1e0aa%2Favatar"),
        ("key=customerProfileSettings", "key=customerBillingSettings"),
        ("key=order-10001", "key=order-10002"),
        ("key=user12345", "key=user12346"),
        ("key=user:1234:profile", "key=user:1235:profile"),
        ("token=ethereum-classic", "token=wrapped-bitcoin"),
        ("code=SUMMER-SALE-2026-EUROPE", "code=WINTER-SALE-2026-EUROPE"),
        ("api_key=s3cret&q=lamp", "api_key=dummy&q=desk"),
    ],
)
def test_another_value_is_another_request(recorded, then, now):
    play = recorded(then)
    assert play(then) == ["0"]
    with pytest.raises(replay.Divergence):
        play(now)


@pytest.mark.parametrize("name", ["key", "api_key", "token"])
def test_a_credential_matches_another_or_none(recorded, path, name):
    play = recorded(*(f"{name}={FIRST}&page={page}" for page in range(3)))
    assert FIRST not in path.read_text()
    for key in (FIRST, SECOND, "dummy", ""):
        assert play(*(f"{name}={key}&page={page}" for page in (2, 0, 1))) == ["2", "0", "1"]


@pytest.mark.parametrize("sign", ["variable", "header", "model", "words"])
def test_a_key_of_plain_words_is_not_stored(path, monkeypatch, sign):
    key = "my-secret-key" if sign == "words" else "open-sesame"
    place = "/v1beta/models/m:generateContent" if sign == "model" else "/o"

    def ask(key):
        headers = {"x-api-key": key} if sign == "header" else {}
        return send(urllib.request.Request(f"{server.url}{place}?key={key}", headers=headers))

    with monkeypatch.context() as patch, Server(lambda request: Response(body=["sunny"])) as server:
        if sign == "variable":
            patch.setenv("WEATHER_KEY", key)
        with replay.use(path, mode="record"):
            ask(key)
    assert key not in path.read_text()
    with replay.use(path, mode="replay"):
        assert [ask("dummy")] == ["sunny"]


def test_random_values_that_vary_match_only_themselves(recorded, path):
    play = recorded(f"key={FIRST}", f"key={SECOND}")
    assert FIRST not in path.read_text()
    assert play(f"key={SECOND}", f"key={FIRST}") == ["1", "0"]
    with pytest.raises(replay.Divergence, match=r"differs at:\n\s*key"):
        play(f"key={FIRST[::-1]}")


def test_no_digest_is_kept_of_a_short_secret(recorded, path):
    recorded("token=abc12345", "token=abc12346", body="password=cat")
    assert [entry.request.digest for entry in store.load(path).entries] == [b"", b""]
    assert set(re.findall(r"\[redacted:\w+\]", path.read_text())) == {"[redacted:url]", "[redacted:token]"}


def test_an_ignored_field_varies_among_many_calls(recorded):
    play = recorded("page=1&nonce=a", "page=2&nonce=b", ignore=["nonce"])
    assert play("nonce=c&page=2", "page=1") == ["1", "0"]


def test_a_multipart_login(recorded, path):
    form = '--b\r\nContent-Disposition: form-data; name="password"\r\n\r\n{}\r\n--b--\r\n'.format
    play = recorded("", body=form("kitten"))
    assert "kitten" not in path.read_text()
    assert play("", body=form("dummy")) == ["0"]


def fetch(url):
    return "fetched"


def customer():
    return json.dumps({"name": "김민준", "note": "😀"})


def test_a_url_among_a_tools_arguments(path):
    with replay.use(path, mode="record", tools=[fetch]):
        fetch(f"https://a.test/o?key=reports/b.pdf&api_key={FIRST}")
    with replay.use(path, mode="replay", tools=[fetch]):
        assert fetch("https://a.test/o?key=reports/b.pdf&api_key=") == "fetched"
    for query in ("key=payroll/a.pdf&api_key=", "key=reports/b.pdf&api_key=x&delete=1"):
        with pytest.raises(replay.Divergence), replay.use(path, mode="replay", tools=[fetch]):
            fetch(f"https://a.test/o?{query}")


def test_a_cassette_that_holds_what_this_run_redacts_replays(path):
    with replay.use(path, mode="record", tools=[fetch]):
        fetch("")
    cassette, login = store.load(path), {"password": "Tr0ub4dor&3!"}
    entry = dataclasses.replace(cassette.entries[0], arguments={"url": login})
    store.save(path, dataclasses.replace(cassette, entries=(entry,)))
    with replay.use(path, mode="replay", tools=[fetch]):
        assert fetch(login) == "fetched"


@pytest.mark.parametrize("secret", ["김민준", re.compile("김[가-힣]+")])
@pytest.mark.parametrize("depth", [1, 2, 7])
def test_json_as_text_that_is_dumped_again(path, secret, depth):
    def agent(url):
        text = customer()
        for _ in range(depth):
            text = json.dumps(text)
        return send(url, json.dumps({"messages": [{"content": f"Found: {text} {text.encode()!r}"}]}))

    server = Server(lambda request: Response(body=["ok"]))
    with server, replay.use(path, mode="record", tools=[customer], redact=[secret]):
        agent(server.url)
    assert not re.search(f"김|uae40|ubbfc|{quote('김')}", path.read_text())
    with replay.use(path, mode="replay", tools=[customer], redact=[secret]):
        assert agent(server.url) == "ok"
