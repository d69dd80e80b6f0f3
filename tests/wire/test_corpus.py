"""The dialects on real traffic."""

import functools
from dataclasses import replace

import pytest

from benchmarks import token_error
from tests.support.corpus import CORPUS, ROOT, index, needs_corpus
from tests.wire import sdks
from tests.wire.examples import ANTHROPIC, refusal_of, write

ENDPOINTS = {
    "anthropic/messages": "anthropic",
    "openai/chat": "openai-chat",
    "openai/responses": "openai-responses",
}
FILES = [file for file in index() if any(call["endpoint"] in ENDPOINTS for call in file["interactions"])]

pytestmark = needs_corpus
every_file = pytest.mark.parametrize("file", FILES, ids=lambda file: file["path"])


@functools.cache
def calls_in(path):
    return token_error.model_calls(CORPUS / path)


def accepted(file):
    return [call for call in calls_in(file["path"]) if call.http.status == 200]


@every_file
def test_each_reading_agrees_with_the_index(file):
    calls = {call.number: call for call in calls_in(file["path"])}
    for number, interaction in enumerate(file["interactions"]):
        if interaction["endpoint"] not in ENDPOINTS:
            continue
        reply, expected = calls[number].reply, interaction["expected"]
        assert calls[number].dialect.name == ENDPOINTS[interaction["endpoint"]]
        assert (reply.ending == "error") == (expected["status"] != 200)
        assert (reply.stop_reason, reply.text) == (expected["stop_reason"], expected["text"])
        uses = [{"id": use.id, "name": use.name, "arguments": use.parameters} for use in reply.tool_uses]
        assert uses == expected["tool_calls"]
        assert reply.input_tokens == (expected["input_tokens"] or 0)
        assert reply.output_tokens == (expected["output_tokens"] or 0)


def test_no_request_that_was_accepted_is_refused():
    checked, refused = 0, []
    for file in FILES:
        replies = {}
        for call in accepted(file):
            checked += 1
            if refusal := refusal_of(call.dialect, call.body, replies.get, may_be_paused=False):
                refused.append((file["path"], call.number, refusal.message))
            replies |= {use.id: call.reply for use in call.reply.tool_uses}
    assert refused == []
    assert checked > 170


def test_each_result_is_read_with_its_use():
    results = 0
    for call in (call for file in FILES for call in accepted(file)):
        asked = set()
        for message in call.dialect.read_request(call.body).messages:
            assert {result.id for result in message.tool_results} <= asked
            results += len(message.tool_results)
            asked |= {use.id for use in message.tool_uses}
    assert results > 80


@pytest.mark.parametrize("stream", [False, True])
def test_each_reply_can_be_given_again_with_its_thinking_and_server_tools(stream):
    def types(reply):
        return [block["type"] for block in reply.native.get("content") or reply.native.get("output") or ()]

    for call in (call for file in FILES for call in accepted(file)):
        dialect = call.dialect
        written = write(dialect, replace(call.reply, id=""), call.body, stream=stream)
        again = dialect.read_reply(written)
        assert (again.ending, again.text) == (call.reply.ending, call.reply.text)
        assert [(u.id, u.parameters) for u in again.tool_uses] == [
            (u.id, u.parameters) for u in call.reply.tool_uses
        ]
        assert types(again) == types(call.reply)
        if again.ending in ("answer", "tools"):
            assert sdks.said(dialect, sdks.ask(dialect, written, stream=stream))[0] == again.text
        if dialect == ANTHROPIC:
            assert again.native["content"] == call.reply.native["content"]


def test_the_docs_hold_the_measured_token_error():
    table = token_error.table(token_error.errors([calls_in(file["path"]) for file in index()]))
    assert table in (ROOT / "docs" / "quality.md").read_text(encoding="utf-8")
