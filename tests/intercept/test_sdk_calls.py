"""The Anthropic SDK's calls replay exactly: streams as they came, failures as the same exceptions."""

import asyncio
import dataclasses
import gzip
import io
import json
import threading

import anthropic
import pytest

import replay
from replay import faults
from replay.cassette.store import load
from tests.support.newer import needs
from tests.support.servers import RESET, STALL, Response, Server, calls, model_server, says

ANSWER = "The lamp is 19,000 won, and 3 are in stock."
ASK = {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sdk.cassette"


@pytest.fixture
def twice(path):
    """Gives what the agent returns in replay, which is what it returned from the server."""

    def run(server, agent, **options):
        with server, replay.use(path, mode="record", **options):
            live = agent(server.url)
        with replay.use(path, mode="replay", **options) as trace:
            assert agent(server.url) == live
        assert trace.unplayed == ()
        return live

    return run


def client(url, **options):
    return anthropic.Anthropic(base_url=url, api_key="test", **{"max_retries": 0, **options})


def with_events(change):
    return model_server(
        [says(ANSWER)], tamper=lambda asked, reply: dataclasses.replace(reply, body=change(reply.body))
    )


async def test_the_sync_client_inside_a_running_loop(twice):
    agent = lambda url: client(url).messages.create(**ASK).content[0].text  # noqa: E731
    assert twice(model_server([says(ANSWER)]), agent) == ANSWER


def test_the_second_event_is_sent_only_once_the_first_was_seen(twice):
    seen = threading.Lock()
    seen.acquire()

    def in_step(events):
        yield events[0]
        assert seen.acquire(timeout=10)
        yield from events[1:]

    def agent(url):
        kinds = []
        for event in client(url).messages.create(**ASK, stream=True):
            if not kinds:
                seen.release()
            kinds.append(event.type)
        return kinds

    assert twice(with_events(in_step), agent)[-1] == "message_stop"


def test_a_stream_that_is_closed_after_one_event(twice, path):
    def agent(url):
        with client(url).messages.create(**ASK, stream=True) as stream:
            return next(stream).type

    assert twice(with_events(lambda events: [events[0], STALL]), agent) == "message_start"
    (entry,) = load(path).entries
    assert (entry.reply.body.count(b"event:"), entry.reply.closed_early) == (1, True)


def test_a_reset_after_six_events(twice):
    needs("anthropic>=2")

    def agent(url):
        events = []
        with pytest.raises(anthropic.APIConnectionError) as caught:
            for event in client(url).messages.create(**ASK, stream=True):
                events.append(event.model_dump())
        return events, repr(caught.value.__cause__)

    events, cause = twice(with_events(lambda events: [*events[:6], RESET]), agent)
    assert len(events) == 6
    assert cause.startswith("ReadError")


def test_a_timeout_and_its_retry(twice, path):
    def agent(url):
        with pytest.raises(anthropic.APITimeoutError) as caught:
            client(url, timeout=0.05, max_retries=1).messages.create(**ASK)
        return type(caught.value.__cause__)

    twice(model_server([STALL]), agent)
    assert [(str(entry.site), entry.reply.failure.kind) for entry in load(path).entries] == [
        ("model#1", "timeout")
    ] * 2


def test_a_compressed_reply_is_served_with_headers_that_agree(twice):
    def packed(asked, reply):
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
        return Response(gzip.compress(json.dumps(reply.body).encode()), headers=headers)

    agent = lambda url: client(url).messages.create(**ASK).content[0].text  # noqa: E731
    assert twice(model_server([says(ANSWER)], tamper=packed), agent) == ANSWER


def test_plain_json_that_another_recorder_stored_under_a_gzip_header(tmp_path):
    with model_server([says(ANSWER)]) as server:
        raw = client(server.url).messages.with_raw_response.create(**ASK)
        body = json.dumps(raw.parse().model_dump(mode="json"))
    request = {"method": "POST", "uri": f"{server.url}/v1/messages", "body": json.dumps(ASK), "headers": {}}
    headers = {"content-type": ["application/json"], "content-encoding": ["gzip"], "content-length": ["9"]}
    response = {"status": {"code": 200, "message": "OK"}, "headers": headers, "body": {"string": body}}
    path = tmp_path / "theirs.json"
    path.write_text(json.dumps({"version": 1, "interactions": [{"request": request, "response": response}]}))
    with replay.use(path, mode="replay"):
        raw = client(server.url).messages.with_raw_response.create(**ASK)
        assert raw.parse().content[0].text == ANSWER
    assert "content-encoding" not in raw.headers
    assert raw.headers["content-length"] == str(len(body))


def test_tool_arguments_keep_their_order(twice):
    def order(**fields):
        return list(fields)

    def agent(url):
        use = client(url).messages.create(**ASK).content[0]
        return list(use.input), order(**use.input)

    server = model_server([calls(("order", {"z": 1, "a": 2, "m": 3}))])
    assert twice(server, agent, tools=[order]) == (["z", "a", "m"],) * 2


def test_a_file_upload(twice):
    needs("anthropic>=2")

    def agent(url):
        return client(url).beta.files.upload(file=("a.bin", io.BytesIO(bytes(range(256))))).id

    assert twice(Server(lambda request: {"id": "file_1", "type": "file"}), agent) == "file_1"


def test_the_aiohttp_option_streams_and_takes_faults(twice, path):
    needs("anthropic>=0.55")
    urls = []

    async def ask(url):
        http = anthropic.DefaultAioHttpClient()
        async with (
            anthropic.AsyncAnthropic(base_url=url, api_key="test", http_client=http) as sdk,
            sdk.messages.stream(**ASK) as stream,
        ):
            return await stream.get_final_text()

    def agent(url):
        urls.append(url)
        return asyncio.run(ask(url))

    assert twice(model_server([says(ANSWER)]), agent) == ANSWER
    with replay.use(path, mode="replay", faults=[faults.overloaded("model")]) as trace:
        assert agent(urls[0]) == ANSWER
    assert [call.status for call in trace.model_calls] == [529, 200]


def test_a_client_made_at_import_serves_run_after_run(path):
    with model_server([says(ANSWER)]) as server:
        shared = client(server.url)
        shared.messages.create(**ASK)
        for mode in ("record", "replay", "record", "replay"):
            with replay.use(path, mode=mode):
                assert shared.messages.create(**ASK).content[0].text == ANSWER
        assert shared.messages.create(**ASK).content[0].text == ANSWER
    assert (len(server.requests), server.connections) == (4, 1)
