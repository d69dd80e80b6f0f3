import re
import time
import uuid
from datetime import UTC, datetime, timedelta

import anthropic
import httpx2
import pytest

import replay
from tests.support.servers import Server, model_server, says

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def twice(tmp_path):
    """Records one request, then replays another against it, at another address."""

    def send(url, mode, request, options):
        with replay.use(tmp_path / "a.cassette", mode=mode, **options):
            client = anthropic.Anthropic(base_url=url, api_key=mode)
            reply = client.messages.create(**{"model": "m", "max_tokens": 9, "messages": HELLO, **request})
        return reply.content[0].text

    def twice(recorded, live, **options):
        with model_server([says("Hi")]) as server:
            send(server.url, "record", recorded, options)
        return send(f"{server.url}/gateway", "replay", live, options)

    return twice


def stamp(**offset):
    return {"system": f"It is {(datetime.now(UTC) + timedelta(**offset)).isoformat()}."}


@pytest.mark.parametrize(
    ("recorded", "live"),
    [
        ({}, {"messages": [{"content": "Hello", "role": "user"}]}),
        ({}, {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]}),
        ({}, {"stream": False, "tools": []}),
        ({}, {"extra_headers": {"user-agent": "a newer SDK", "x-stainless-new": "1"}}),
        (
            {"system": f"Session {uuid.UUID(int=1, version=4)}"},
            {"system": f"Session {uuid.UUID(int=2, version=4)}"},
        ),
        (stamp(), stamp(seconds=40)),
        ({"system": f"Started {int(time.time())}"}, {"system": f"Started {int(time.time()) + 60}"}),
    ],
)
def test_another_spelling_or_a_value_read_at_import_matches(twice, recorded, live):
    assert twice(recorded, live) == "Hi"


@pytest.mark.parametrize(
    ("recorded", "live", "place"),
    [
        ({}, {"model": "n"}, "model"),
        ({}, {"max_tokens": 10}, "max_tokens"),
        ({}, {"system": "Be brief."}, "system"),
        ({}, {"messages": [{"role": "user", "content": "Hello "}]}, "messages[0].content"),
        ({"extra_body": {"n": 1}}, {"extra_body": {"n": True}}, "n"),
        ({"system": "Fly on 2019-03-05."}, {"system": "Fly on 2019-03-06."}, "system"),
        ({"system": "Meet at 10:30."}, {"system": "Meet at 11:30."}, "system"),
    ],
)
def test_another_meaning_diverges_and_is_placed(twice, recorded, live, place):
    with pytest.raises(replay.Divergence, match=rf"(?m)differs at:\n\s*{re.escape(place)}"):
        twice(recorded, live)


@pytest.mark.parametrize("ignore", ["metadata.user_id", "metadata", "**.user_id", re.compile(r"u-\d+")])
def test_ignore_takes_paths_and_patterns(twice, ignore):
    assert twice({"metadata": {"user_id": "u-1"}}, {"metadata": {"user_id": "u-22"}}, ignore=[ignore]) == "Hi"


def test_an_ignored_field_may_be_absent_but_its_neighbour_still_counts(twice):
    assert twice({}, {"metadata": {"user_id": "u-1"}}, ignore=["metadata.user_id"]) == "Hi"
    with pytest.raises(replay.Divergence, match="metadata"):
        twice({}, {"metadata": {"user_id": "u-1", "team": "b"}}, ignore=["metadata.user_id"])


def test_a_pattern_that_does_not_compile_is_explained(twice):
    with pytest.raises(replay.UsageError, match=r"re\.escape"):
        twice({}, {}, ignore=["price ("])


def test_a_divergence_in_a_megabyte_fits_a_screen(twice):
    filler = "Lamps are sold here. " * 25_000
    with pytest.raises(replay.Divergence) as caught:
        twice({"system": f"{filler}Be polite. {filler}"}, {"system": f"{filler}Be blunt. {filler}"})
    message = str(caught.value)
    assert "polite" in message and "blunt" in message and "record it again" in message
    assert len(message) < 1_500 and message.count("\n") < 12


def test_plain_http_is_matched_on_its_query_and_body_in_any_order(tmp_path):
    path = tmp_path / "a.cassette"
    with Server(lambda request: {"got": request.target}) as server:
        with replay.use(path, mode="record"):
            httpx2.post(f"{server.url}/find?a=1&b=2", json={"x": 1, "y": 2})
        with replay.use(path):
            reply = httpx2.post(f"{server.url}/find?b=2&a=1", json={"y": 2, "x": 1})
        with pytest.raises(replay.Divergence, match=r"differs at:\n\s*b"), replay.use(path):
            httpx2.post(f"{server.url}/find?a=1&b=3", json={"x": 1, "y": 2})
    assert (reply.json(), len(server.requests)) == ({"got": "/find?a=1&b=2"}, 1)
