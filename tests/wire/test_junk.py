"""Any one value of a request, a reply or an event may be missing or of another type: nothing raises."""

import copy
import json

from replay.calls import Chunk, HttpReply, ModelReply, ModelRequest, Refusal
from replay.http.events import read_sse
from replay.wire.tokens import Estimator
from tests.wire.examples import USES, every_dialect, fresh_ids, http, refusal_of, request, write
from tests.wire.test_rules import CASES, GIVEN, TAKEN

JUNK = (None, 7, "", "\ud800", [[]], [{}], {"type": []})
REPLY = ModelReply("tools", "Hi", USES[:1])
SETTINGS = [
    *("system", "instructions", "tool_choice", "thinking", "reasoning", "thread", "text", "functions"),
    *("function_call", "response_format", "output_config", "stream_options", "conversation"),
]


def spoiled(value):
    """Copies of a value, each with one part left out or replaced."""
    yield from JUNK
    if isinstance(value, dict):
        for key, item in value.items():
            yield {name: other for name, other in value.items() if name != key}
            yield from ({**value, key: changed} for changed in spoiled(item))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in spoiled(item))


def spoiled_requests(dialect):
    examples = [case[3] for case in CASES if case[0] != "too_many_messages"] + list(TAKEN.values())
    key = dialect.history_key
    for history in {json.dumps(body[key]) for owner, body in examples if owner is dialect}:
        yield from (request(dialect, **{key: changed}) for changed in spoiled(json.loads(history)))
    yield from (body for body in spoiled(request(dialect)) if isinstance(body, dict))
    yield from (request(dialect, stream=True, **{name: junk}) for name in SETTINGS for junk in JUNK)


def thoughtful(dialect, **settings):
    body = request(dialect, thinking={"type": "adaptive"}, reasoning={"effort": "low"}, **settings)
    return write(dialect, dialect.with_thinking(REPLY, body, None, fresh_ids()), body)


def read_and_use(dialect, reply):
    read = dialect.read_reply(reply)
    assert isinstance(read.text, str)
    assert dialect.count_deltas(reply) >= 0
    whole = dialect.expand(request(dialect), request(dialect), read)
    assert isinstance(refusal_of(dialect, whole, lambda use_id: read), Refusal | None)
    if read.ending != "error":
        assert dialect.read_reply(write(dialect, read)).ending != "error"


@every_dialect
def test_spoiled_requests(dialect):
    for body in spoiled_requests(dialect):
        before = copy.deepcopy(body)
        assert isinstance(dialect.read_request(body), ModelRequest)
        assert isinstance(refusal_of(dialect, body, GIVEN.get, may_be_paused=False), Refusal | None)
        assert dialect.normalise(dialect.normalise(body)) == dialect.normalise(body)
        assert isinstance(dialect.expand(body, body, REPLY), dict)
        assert Estimator([(body, 10)]).request(body) >= 1
        assert dialect.read_reply(write(dialect, REPLY, body)).text == "Hi"
        assert body == before


@every_dialect
def test_spoiled_replies(dialect):
    for message in spoiled(json.loads(thoughtful(dialect).body)):
        read_and_use(dialect, http(message))
        assert dialect.without_fields(http(message)).status == 200
        if (read := dialect.read_reply(http(message))).ending != "error":
            assert dialect.read_reply(write(dialect, read, stream=True)).ending != "error"


@every_dialect
def test_spoiled_events(dialect):
    """After a spoiled event the stream goes on or ends, in turn."""
    chunks = thoughtful(dialect, stream=True, tools=[]).chunks
    for at, chunk in enumerate(chunks):
        (event,) = read_sse(chunk.data)
        for number, payload in enumerate(spoiled(json.loads(event.data.replace(b"[DONE]", b"0")))):
            rest = chunks[at + 1 :] if number % 2 else ()
            changed = Chunk(chunk.data.replace(event.data, json.dumps(payload).encode()))
            read_and_use(dialect, HttpReply(200, (), (*chunks[:at], changed, *rest)))
