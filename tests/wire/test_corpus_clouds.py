"""Gemini's and Bedrock's dialects on real traffic. What a reply means is what the real SDK reads from it."""

import contextlib
import json
import re
from dataclasses import replace

import httpx
import pytest

import replay
from replay.cassette import store
from replay.cassette.requests import body_of
from replay.matching.recording import Recording
from tests.support import cloud_agents
from tests.support.corpus import SHARED
from tests.support.servers import Response, Server
from tests.wire.examples import fresh_ids

CORPUS = SHARED / "corpus-more"
FILES = sorted(CORPUS.glob("*/*.yaml"))
APIS = {
    "gemini": cloud_agents.Gemini,
    "bedrock-converse": cloud_agents.Converse,
    "bedrock-anthropic": cloud_agents.ClaudeOnBedrock,
}

pytestmark = pytest.mark.skipif(not FILES, reason="the corpus of real traffic is not here")
every_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)


def rounds_in(path):
    return [item.round for item in Recording(store.load(path)).http if item.round]


@pytest.fixture(scope="module")
def sdk_reading():
    """Serves a reply to the dialect's own SDK."""
    with contextlib.ExitStack() as stack:
        server, apis = stack.enter_context(Server(None)), {}

        def read(dialect, reply):
            if dialect.name not in apis:
                apis[dialect.name] = stack.enter_context(APIS[dialect.name](server.url, False))
            api = apis[dialect.name]
            api.stream = dialect.stream
            headers = [pair for pair in reply.headers if pair[0] == "content-type"]
            # Vertex's older SDK asks for enums as numbers, which this one can't read.
            body = reply.body.replace(b'"finishReason": 1', b'"finishReason": "STOP"')
            body = re.sub(rb'"(modality|trafficType)": ?1', rb'"\1": null', body)
            server.handler = lambda _: Response(body, reply.status, headers)
            return api.ask([api.question("Hi.")])

        yield read


@every_file
def test_each_file_replays(path):
    entries = store.load(path).entries
    with replay.use(path) as trace, httpx.Client(trust_env=False) as client:
        for entry in entries:
            reply = client.post(entry.request.url, content=body_of(entry.request))
            assert (reply.status_code, reply.content) == (entry.reply.status, entry.reply.body)
    # Claude's older text completions are plain HTTP.
    assert len(trace.model_calls) == (0 if "anthropic_2_completion" in path.name else len(entries))


@every_file
@pytest.mark.filterwarnings("ignore:.*is not a valid")
def test_each_reply_reads_as_its_sdk_reads_it_and_can_be_given_again(path, sdk_reading):
    for round_ in rounds_in(path):
        reply, dialect = round_.reply(), round_.dialect
        if not round_.accepted:
            assert reply.ending == "error"
            assert json.dumps(reply.error)[1:20] in json.dumps(json.loads(round_.wire.body))
            continue
        like = dialect.sample(round_.sent(), round_.wire, reply)
        again = dialect.write_reply(reply, round_.sent(), fresh=fresh_ids(), like=like)
        made_up = dialect.write_reply(
            replace(reply, native=None), round_.sent(), fresh=fresh_ids(), like=like
        )
        for wire in (round_.wire, again, made_up):
            said, ours = sdk_reading(dialect, wire), round_.read(wire)
            assert (ours.ending, ours.text, ours.tool_uses) == (reply.ending, reply.text, reply.tool_uses)
            assert said.text == ours.text
            assert [
                (id or use.id, *call) for (id, *call), use in zip(said.calls, ours.tool_uses, strict=True)
            ] == [(use.id, use.name, use.parameters) for use in ours.tool_uses]
            assert said.finished == (ours.ending in ("answer", "tools"))
            assert (
                (ours.input_tokens, ours.output_tokens) == (reply.input_tokens, reply.output_tokens) != (0, 0)
            )


def test_no_request_that_was_accepted_is_refused():
    accepted = [(path.name, round_) for path in FILES for round_ in rounds_in(path) if round_.accepted]
    assert [(name, round_.refusals) for name, round_ in accepted if round_.refusals] == []
    assert len(accepted) > 60


def test_a_role_that_gemini_refused_is_refused_in_its_words():
    (round_,) = rounds_in(next(path for path in FILES if "invalid_role" in path.name))
    assert [refusal.message for refusal in round_.refusals] == [round_.reply().error]


def test_each_result_is_read_with_the_call_that_a_reply_made():
    results = 0
    for path in FILES:
        asked = set()
        for round_ in rounds_in(path):
            answered = {result.id for message in round_.request().messages for result in message.tool_results}
            assert answered <= asked or not asked, path.name
            results += len(answered & asked)
            asked |= {use.id for use in round_.reply().tool_uses}
    assert results > 25
