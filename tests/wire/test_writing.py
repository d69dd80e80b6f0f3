"""Written replies and errors, as the real SDKs see them."""

import json
from dataclasses import replace

import anthropic
import openai
import pytest

from replay import wire
from replay.calls import Chunk, HttpRequest, ModelReply, ToolUse
from tests.support.newer import needs
from tests.wire import sdks
from tests.wire.examples import (
    ANTHROPIC,
    CHAT,
    RESPONSES,
    TEXT,
    USES,
    every_dialect,
    fresh_ids,
    gist,
    request,
    whole_and_streamed,
    write,
)

CUT = ToolUse("call_1", "stock", {"sku": "L1"}, raw='{"sku": "L1", "note": "xy', cut=True)
REPLIES = {
    "answer": ModelReply("answer", TEXT),
    "empty": ModelReply("answer"),
    "tools": ModelReply("tools", "", USES),
    "text and tools": ModelReply("tools", TEXT, USES),
    "cut": ModelReply("cut", TEXT),
    "refusal": ModelReply("refusal", "I can't."),
}
CHAT_HELPER_RAISES = {"cut": openai.LengthFinishReasonError, "refusal": openai.ContentFilterFinishReasonError}


def sdk_of(dialect):
    return anthropic if dialect == ANTHROPIC else openai


@every_dialect
@whole_and_streamed
@pytest.mark.parametrize("name", REPLIES)
def test_the_sdk_reads_what_was_written(dialect, stream, name):
    if (dialect, name) == (ANTHROPIC, "refusal"):
        needs("anthropic>=2")
    reply = replace(REPLIES[name], input_tokens=30, output_tokens=7)
    written = write(dialect, reply, stream=stream, stream_options={"include_usage": True})
    sdks.validate(dialect, written)
    read = dialect.read_reply(written)
    assert (*gist(read), read.input_tokens, read.output_tokens) == (*gist(reply), 30, 7)
    if dialect == CHAT and stream and name in CHAT_HELPER_RAISES:
        with pytest.raises(CHAT_HELPER_RAISES[name]):
            sdks.ask(dialect, written, stream=True)
    else:
        calls = [(use.id, use.name, use.parameters) for use in reply.tool_uses]
        assert sdks.said(dialect, sdks.ask(dialect, written, stream=stream)) == (reply.text, calls)


@whole_and_streamed
def test_only_anthropic_pauses(stream):
    written = write(ANTHROPIC, ModelReply("pause", TEXT), stream=stream)
    assert sdks.ask(ANTHROPIC, written, stream=stream).stop_reason == "pause_turn"
    with pytest.raises(ValueError, match="can't write a reply that ends in 'pause'"):
        write(CHAT, ModelReply("pause", TEXT))


@every_dialect
@whole_and_streamed
def test_only_the_last_use_of_a_cut_reply_is_cut(dialect, stream):
    written = write(dialect, ModelReply("cut", TEXT, (USES[1], CUT)), stream=stream)
    sdks.validate(dialect, written)
    read = dialect.read_reply(written)
    assert read.ending == "cut"
    assert [(use.parameters, use.cut) for use in read.tool_uses] == [({}, False), ({"sku": "L1"}, True)]


@every_dialect
def test_uses_without_ids_get_distinct_ones(dialect):
    read = dialect.read_reply(write(dialect, ModelReply("tools", "", (ToolUse("", "stock", {}),) * 3)))
    assert len({use.id for use in read.tool_uses} - {""}) == 3


def test_a_chat_stream_has_usage_only_if_asked():
    assert b"usage" not in write(CHAT, REPLIES["answer"], stream=True).body


@whole_and_streamed
@pytest.mark.parametrize(
    ("dialect", "settings"),
    [
        (CHAT, {"response_format": {"type": "json_object"}}),
        (RESPONSES, {"text": {"format": {"type": "json_object"}}}),
    ],
)
def test_a_refusal_stays_out_of_promised_json(dialect, settings, stream):
    written = write(dialect, REPLIES["refusal"], stream=stream, **settings)
    sdks.validate(dialect, written)
    assert sdks.said(dialect, sdks.ask(dialect, written, stream=stream)) == ("", [])
    assert gist(dialect.read_reply(written)) == gist(REPLIES["refusal"])


@whole_and_streamed
def test_the_older_functions_get_a_function_call(stream):
    body = request(CHAT, tools=None, functions=[{"name": "stock"}])
    written = write(CHAT, ModelReply("tools", "", USES[:1]), body, stream=stream)
    sdks.validate(CHAT, written)
    choice = sdks.ask(CHAT, written, stream=stream).choices[0]
    assert (choice.finish_reason, choice.message.function_call.name) == ("function_call", "stock")
    result = {"role": "function", "name": "stock", "content": "3"}
    later = CHAT.read_request({**body, "messages": [choice.message.to_dict(), result]})
    assert later.messages[1].tool_results[0].id == CHAT.read_reply(written).tool_uses[0].id
    assert not later.parallel_tools


@whole_and_streamed
@pytest.mark.parametrize(
    ("tool", "use", "expected"),
    [
        (
            {"type": "custom", "name": "sql"},
            ToolUse("c", "sql", {"input": "SELECT 1"}),
            {"input": "SELECT 1"},
        ),
        ({"type": "shell"}, ToolUse("c", "shell", {"commands": ["ls"]}), {"type": "shell_call"}),
        (
            {
                "type": "namespace",
                "name": "crm",
                "description": "",
                "tools": [{"type": "function", "name": "f"}],
            },
            ToolUse("c", "f", {}),
            {"namespace": "crm"},
        ),
    ],
)
def test_a_call_has_the_form_of_its_tool(tool, use, expected, stream):
    body = request(RESPONSES, tools=[tool], stream=stream)
    written = write(RESPONSES, ModelReply("tools", "", (use,)), body)
    sdks.validate(RESPONSES, written)
    read = RESPONSES.read_reply(written)
    assert read.tool_uses == (use,)
    assert expected.items() <= read.native["output"][0].items()
    assert [spec.name for spec in RESPONSES.read_request(body).tools] == [use.name]


@whole_and_streamed
@pytest.mark.parametrize(
    ("dialect", "settings", "types"),
    [
        (
            ANTHROPIC,
            {"thinking": {"type": "adaptive"}},
            ["thinking", "text", "tool_use", "thinking", "tool_use"],
        ),
        (
            RESPONSES,
            {"reasoning": {"effort": "low"}},
            ["reasoning", "message", "function_call", "function_call"],
        ),
    ],
)
def test_thinking_is_added_only_where_the_model_thinks(dialect, settings, types, stream):
    reply, body = REPLIES["text and tools"], request(dialect, **settings)
    written = write(dialect, dialect.with_thinking(reply, body, None, fresh_ids()), body, stream=stream)
    sdks.validate(dialect, written)
    result = sdks.ask(dialect, written, stream=stream)
    assert [block.type for block in (result.content if dialect == ANTHROPIC else result.output)] == types
    assert dialect.with_thinking(reply, request(dialect), None, fresh_ids()) is reply
    assert dialect.with_thinking(reply, request(dialect), dialect.read_reply(written), fresh_ids()).native


@every_dialect
@pytest.mark.parametrize(
    ("status", "error"), [(401, "AuthenticationError"), (429, "RateLimitError"), (500, "InternalServerError")]
)
def test_errors_raise_the_sdks_own_classes(dialect, status, error):
    written = dialect.write_error(status, "No.", retry_after_s=1.5)
    with pytest.raises(getattr(sdk_of(dialect), error), match=r"No\.") as raised:
        sdks.ask(dialect, written, stream=False)
    assert raised.value.response.headers["retry-after-ms"] == "1500"
    assert dialect.read_reply(written) == ModelReply("error", error="No.")


@every_dialect
def test_a_full_context_is_a_bad_request_but_not_malformed(dialect):
    assert dialect.too_large(1000, 200, 200) is None
    refusal = dialect.too_large(1000, 201, 200)
    assert not refusal.malformed
    with pytest.raises(sdk_of(dialect).BadRequestError) as raised:
        sdks.ask(dialect, dialect.write_refusal(refusal), stream=False)
    assert raised.value.response.json()["error"]["type"] == "invalid_request_error"
    if dialect == ANTHROPIC:
        assert "prompt is too long: 201 tokens > 200 maximum" in str(raised.value)
    else:
        assert raised.value.code == "context_length_exceeded"


def test_over_32_mb_is_413():
    assert ANTHROPIC.too_large(32 * 2**20, 1, 2) is None
    written = ANTHROPIC.write_refusal(ANTHROPIC.too_large(32 * 2**20 + 1, 1, 2))
    error = {"type": "request_too_large", "message": "Request exceeds the maximum size"}
    assert (written.status, json.loads(written.body)) == (413, {"error": error})


@every_dialect
@pytest.mark.parametrize("deltas", [0, 2])
def test_an_error_inside_a_stream_is_an_api_error(dialect, deltas):
    whole = write(dialect, REPLIES["answer"], stream=True)
    last = (Chunk(dialect.ping_event()), Chunk(dialect.stream_error_event()))
    broken = replace(whole, chunks=dialect.stream_prefix(whole, deltas) + last)
    with pytest.raises(sdk_of(dialect).APIError, match="Overloaded"):
        sdks.ask(dialect, broken, stream=True)
    read = dialect.read_reply(broken)
    assert (read.ending, read.error, bool(read.text)) == ("error", "Overloaded", bool(deltas))


@every_dialect
def test_a_reply_without_its_fields_gets_past_the_sdk(dialect):
    hollow = dialect.without_fields(write(dialect, REPLIES["answer"], stream=True))
    result = sdks.ask(dialect, hollow, stream=False)
    assert (result.model, result.usage) == ("model-1", None)
    assert dialect.read_reply(hollow).ending == "error"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v1/messages/count_tokens?beta=true", {"input_tokens": 2}),
        ("/v1/responses/input_tokens", {"object": "response.input_tokens", "input_tokens": 2}),
        ("/v1/files", None),
    ],
)
def test_token_counting_is_answered_from_the_estimate(path, expected):
    reply = wire.side_reply(HttpRequest("POST", f"http://localhost{path}", (), b'{"a": 1, "b": 2}'), len)
    assert (reply and json.loads(reply.body)) == expected
