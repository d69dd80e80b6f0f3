"""Privacy and durability as a user meets them: through `replay.use` and the real SDK."""

import datetime as dt
import decimal
import json
import os
import signal
import uuid

import anthropic
import httpx
import pytest
import vcr

import replay
from replay.cassette import conversion, store
from tests.cassette.samples import contents
from tests.cassette.test_durability import child
from tests.cassette.test_redaction import KEY, RANDOM
from tests.cassette.test_values import OutOfStock, Price
from tests.support.servers import Response, Server, calls, model_server, says

API_KEY = "unshaped" + RANDOM[::-1]
COOKIE = "c00kie" + RANDOM[::2]
PASSWORD = "correct horse battery"
SECRETS = (RANDOM, API_KEY, COOKIE, PASSWORD, "Ada Byron")


def lookup(key):
    return {"echo": key, "password": os.environ.get("SHOP_PASSWORD"), "owner": "Ada Byron"}


def agent(url, prompt, api_key=API_KEY):
    client = anthropic.Anthropic(base_url=url, api_key=api_key, max_retries=0)
    messages = [{"role": "user", "content": prompt}]
    tools = [{"name": "lookup", "input_schema": {"type": "object"}}]
    while True:
        with client.messages.stream(
            model="scripted", max_tokens=99, tools=tools, messages=messages
        ) as stream:
            reply = stream.get_final_message()
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        use = reply.content[-1]
        result = {"type": "tool_result", "tool_use_id": use.id, "content": json.dumps(lookup(**use.input))}
        said = {"type": "tool_use", "id": use.id, "name": use.name, "input": use.input}
        messages += [{"role": "assistant", "content": [said]}, {"role": "user", "content": [result]}]


def leaky_server():
    def tamper(asked, response):
        response.headers |= {"sEt-CoOkIe": f"sid={COOKIE}", "anthropic-organization-id": COOKIE}
        return response

    return model_server([calls(("lookup", {"key": KEY})), says(f"Use {KEY} now.")], tamper=tamper)


def leaks(cassette):
    """Nine characters of a secret count, so that one that is cut in two is seen."""
    text = repr(contents(cassette))
    return [secret for secret in SECRETS for at in range(len(secret) - 8) if secret[at : at + 9] in text]


@pytest.mark.parametrize("mode", ["record", "extend"])
def test_no_secret_reaches_the_journal_the_cassette_or_the_trace(tmp_path, monkeypatch, mode):
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    path, options = tmp_path / "a.jsonl", {"tools": [lookup], "redact": ["Ada Byron"]}
    with leaky_server() as server, replay.use(path, mode=mode, **options) as trace:
        assert agent(server.url, f"My key is {KEY}") == f"Use {KEY} now."
        journal = (tmp_path / "a.jsonl.partial").read_bytes().decode("latin-1")
    assert all(secret in repr(server.requests) for secret in SECRETS)
    assert [secret for secret in SECRETS if secret in journal + path.read_text() + str(trace)] == []
    assert leaks(store.load(path)) == []

    monkeypatch.delenv("SHOP_PASSWORD")
    for key in (KEY, "dummy"):
        with replay.use(path, mode="replay", **options):
            assert agent(server.url, f"My key is {key}", "test") == "Use [redacted:key] now."


def test_extend_redacts_what_the_cassette_already_held(tmp_path):
    with Server(lambda request: {"owner": "Ada Byron"}) as server:
        with replay.use(tmp_path / "a.jsonl", mode="record"):
            httpx.get(server.url + "/one")
        with replay.use(tmp_path / "a.jsonl", mode="extend", redact=["Ada Byron"]):
            httpx.get(server.url + "/one")
            httpx.get(server.url + "/two")
    assert len(store.load(tmp_path / "a.jsonl").entries) == 2
    assert "Ada Byron" not in (tmp_path / "a.jsonl").read_text()


def log_in():
    return RANDOM


def test_a_value_that_turns_out_to_be_a_credential_goes_from_earlier_calls(tmp_path):
    with Server(lambda request: {"ok": True}) as server:
        for mode in ("record", "replay"):
            with replay.use(tmp_path / "a.jsonl", mode=mode, tools=[log_in]):
                assert httpx.get(server.url, headers={"authorization": f"Bearer {log_in()}"}).json()["ok"]
            assert RANDOM not in (tmp_path / "a.jsonl").read_text()


def test_a_random_id_that_is_sent_as_a_credential_still_replays(tmp_path):
    with Server(lambda request: {"ok": True}) as server:
        for mode in ("record", "replay"):
            with replay.use(tmp_path / "a.cassette", mode=mode):
                for session in (uuid.uuid4().hex, str(uuid.uuid4())):
                    assert httpx.post(server.url, headers={"x-session-id": session}, json=[session]).json()[
                        "ok"
                    ]


def test_ordinary_parameters_keep_their_own_answers(tmp_path):
    with Server(lambda request: Response(request.target)) as server:
        for mode, keys in (("record", ["colour", "size"]), ("replay", ["size", "colour"])):
            with replay.use(tmp_path / "a.cassette", mode=mode):
                assert [httpx.get(f"{server.url}/?key={key}").text for key in keys] == [
                    f"/?key={k}" for k in keys
                ]


def price_of(sku):
    if sku != "L1":
        raise OutOfStock(sku, restock=dt.date(2026, 3, 1))
    return Price(decimal.Decimal("19.50"))


def test_tool_values_and_exceptions_replay_with_their_types(tmp_path):
    for mode in ("record", "replay"):
        with replay.use(tmp_path / "a.cassette", mode=mode, tools=[price_of]) as trace:
            assert price_of("L1") == Price(decimal.Decimal("19.50"))
            with pytest.raises(OutOfStock) as caught:
                price_of("L2")
        assert caught.value.restock == dt.date(2026, 3, 1)
    assert [call.origin for call in trace.get_all_tool_calls()] == ["recorded"] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_kill_extend_pays_only_for_the_rest(tmp_path):
    path = tmp_path / "a.cassette"
    with Server(lambda request: Response(request.path)) as server:

        def fetch(*names):
            return [httpx.get(f"{server.url}/{name}").text for name in names]

        def killed(tell):
            with replay.use(path, mode="record"):
                tell(fetch("a", "b"))
                os.kill(os.getpid(), signal.SIGKILL)

        with replay.use(path, mode="record"):
            fetch("old")
        before = path.read_bytes()
        with child(killed) as (told, _):
            assert told.read() == "['/a', '/b']\n"
        assert path.read_bytes() == before
        with replay.use(path, mode="extend"):
            assert fetch("a", "b", "c") == ["/a", "/b", "/c"]
    assert [request.path for request in server.requests] == ["/old", "/a", "/b", "/c"]
    assert os.listdir(tmp_path) == ["a.cassette"]


@pytest.mark.parametrize("mode", ["replay", "record", "extend"])
def test_a_cut_cassette_leads_to_no_live_call_and_no_overwrite(tmp_path, mode):
    path = tmp_path / "a.cassette"
    with Server(lambda request: {}) as server:
        with replay.use(path, mode="record"):
            httpx.get(server.url)
        path.write_bytes(cut := path.read_bytes()[:-1])
        with (
            pytest.raises(replay.CassetteError, match=r"a\.cassette is damaged"),
            replay.use(path, mode=mode),
        ):
            httpx.get(server.url)
    assert (len(server.requests), path.read_bytes()) == (1, cut)


def test_the_sdk_streams_from_an_export_and_through_the_persister(tmp_path):
    persisting = vcr.VCR()
    replay.VcrPersister.register(persisting)
    with leaky_server() as server:
        with replay.use(tmp_path / "a.cassette", mode="record"):
            agent(server.url, "Hello")
        with persisting.use_cassette(tmp_path / "persisted.yaml"):
            assert agent(server.url, "Hello") == f"Use {KEY} now."
    conversion.export_vcr(store.load(tmp_path / "a.cassette"), tmp_path / "exported.yaml")
    for recorder, name in ((vcr.VCR(), "exported.yaml"), (persisting, "persisted.yaml")):
        with recorder.use_cassette(tmp_path / name, record_mode="none", match_on=["uri", "body"]):
            assert agent(server.url, "Hello") == "Use [redacted:key] now."
        assert set(leaks(store.load(tmp_path / name))) == {"Ada Byron"}  # No redact= was given.
