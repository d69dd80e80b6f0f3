import re
import time
import uuid
from datetime import UTC, datetime, timedelta

import anthropic
import httpx2
import pytest
import time_machine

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


THEN = datetime(2026, 12, 25, 12, 3, 11, tzinfo=UTC)
LATER = datetime(2027, 9, 1, 11, 40, 2, tzinfo=UTC)


@pytest.fixture
def on_two_days(tmp_path):
    """Records with one text on one day, and replays with another on a later day."""

    def send(text, mode, day, url):
        body = {"model": "m", "max_tokens": 9, "system": text, "messages": HELLO}
        with time_machine.travel(day), replay.use(tmp_path / "a.cassette", mode=mode), httpx2.Client() as web:
            return web.post(f"{url}/v1/messages", json=body).status_code

    def on_two_days(recorded, live):
        with model_server([says("Hi")]) as server:
            send(recorded, "record", THEN, server.url)
        return send(live, "replay", LATER, server.url)

    return on_two_days


def test_a_date_read_at_import_matches_in_any_format(on_two_days):
    forms = [
        *("%B %d, %Y", "%d/%m/%Y", "%m/%d/%y", "%-d.%-m.%Y", "%Y/%-m/%-d", "%Y%m%d", "%d-%b-%Y", "%B %Y"),
        *("%A, %B %-d, %Y", "%a %b %d %Y", "%a %b %e %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S GMT", "%A %-d %B"),
        *("%B %-d, %Y at %-I:%M %p", "%-m/%-d/%Y, %-I:%M:%S\u202f%p", "%Y-%m-%d (%A)", "%Y년 %-m월 %-d일"),
        *("%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)", "%Y-%m-%dT%H:%M:%S%z", "%b. %-d"),
        *("%Y-%m-%d %H:%M UTC", "%Y%m%d-%H%M%S", "%a %b %d %H:%M:%S UTC %Y", "%d %b %y", "item 7. %B %d, %Y"),
    ]
    recorded, live = ("\n".join(f"Today is {day:{form}}." for form in forms) for day in (THEN, LATER))
    recorded, live = f"{recorded} The 25th of December.", f"{live} The 1st of September."
    assert on_two_days(recorded, live) == 200


@pytest.mark.parametrize(
    ("recorded", "live"),
    [
        ("December 25, 2026", "September 9, 2027"),
        ("December 20, 2026", "September 1, 2027"),
        ("December 25, 2019", "September 1, 2019"),
        ("25/12/2026", "09/01/2027"),
        ("12/12/2026", "09/09/2027"),
        ("We close on Friday.", "We close on Wednesday."),
        ("Friday, December 25, 2026", "Monday, September 1, 2027"),
        ("December 25, 2026. Meet at 10:30.", "September 1, 2027. Meet at 11:30."),
    ],
)
def test_a_date_that_is_not_today_on_both_days_diverges(on_two_days, recorded, live):
    with pytest.raises(replay.Divergence, match="system"):
        on_two_days(recorded, live)


def offering(*names, required="ab", units="cf"):
    properties = {"a": {"enum": list(units)}, "b": {"type": "string"}, "c": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {
        "tools": [{"name": name, "input_schema": schema} for name in names],
        "system": str({"required": list(required)}),
    }


def test_lists_that_come_from_sets_match_in_any_order(twice):
    assert twice(offering("x", "y"), offering("y", "x", required="ba", units="fc")) == "Hi"


@pytest.mark.parametrize("live", [offering("x", required="ca"), offering("x", units="fk"), offering("y")])
def test_a_set_with_other_members_diverges(twice, live):
    with pytest.raises(replay.Divergence, match="tools"):
        twice(offering("x"), live)
