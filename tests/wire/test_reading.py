"""Replies and events as servers send them: whole, in pieces, broken off, and with junk."""

from dataclasses import replace

import pytest

from replay.calls import Chunk, HttpReply, ModelReply, ToolUse, WireFailure
from replay.http.events import read_sse
from replay.wire.payloads import readable_part
from tests.wire.examples import CHAT, RESPONSES, TEXT, USES, data_events, every_dialect, gist, http, write

REPLY = ModelReply("tools", TEXT, USES)


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\n\n"])
def test_events_are_parsed_whatever_the_line_ends(start, end):
    body = b": hello\nevent: a\ndata: 1\ndata:2\nid: 7\n\ndata:  \xe2\x80\xa8\n\nevent: b\ndata: unfinished\n"
    events = read_sse(start + body.replace(b"\n", end))
    assert [(event.name, event.data) for event in events] == [("a", b"1\n2"), ("", b" \xe2\x80\xa8")]


@every_dialect
def test_a_stream_reads_the_same_byte_by_byte(dialect):
    whole = write(dialect, REPLY, stream=True)
    single = replace(whole, chunks=tuple(Chunk(bytes([byte])) for byte in whole.body))
    assert gist(dialect.read_reply(single)) == gist(REPLY)
    assert dialect.stream_prefix(single, 2) == dialect.stream_prefix(whole, 2)


@every_dialect
def test_junk_between_and_after_events_is_passed_over(dialect):
    junk = dialect.ping_event() + b'\xff\x00 noise\n\nevent: news\ndata: {"type": "news"}\n\nevent: bare\n\n'
    body = junk.join(chunk.data for chunk in write(dialect, REPLY, stream=True).chunks)
    assert gist(dialect.read_reply(http(body + b"data: {{{\n\n<html>"))) == gist(REPLY)


@every_dialect
def test_a_stream_that_ends_at_any_byte_never_invents_anything(dialect):
    body = write(dialect, ModelReply("tools", TEXT, USES[:1]), stream=True).body
    endings = set()
    for size in range(0, len(body), 7):
        read = dialect.read_reply(http(body[:size]))
        endings.add(read.ending)
        assert TEXT.startswith(read.text)
        assert all(use.cut or use == USES[0] for use in read.tool_uses)
        assert read.stop_reason or read.ending in ("cut", "error")
    assert {"error", "cut"} <= endings


@every_dialect
def test_a_prefix_grows_by_deltas_and_never_holds_the_stop_reason(dialect):
    whole = write(dialect, ModelReply("answer", TEXT), stream=True)
    assert dialect.count_deltas(whole) == 3
    assert dialect.count_deltas(write(dialect, REPLY)) == 0
    reads = [dialect.read_reply(HttpReply(200, (), dialect.stream_prefix(whole, n))) for n in (1, 2, 99)]
    assert [(read.ending, read.stop_reason) for read in reads] == [("cut", None)] * 3
    assert [read.text for read in reads] == [TEXT[:15], TEXT[:30], TEXT]


@every_dialect
def test_a_reset_keeps_what_came_before_it(dialect):
    chunks = dialect.stream_prefix(write(dialect, REPLY, stream=True), 1)
    read = dialect.read_reply(HttpReply(200, (), chunks, failure=WireFailure("reset")))
    assert (read.ending, read.error, read.text) == ("error", "reset", TEXT[:15])


@every_dialect
@pytest.mark.parametrize(
    "body", [b"", b"<html>Hello</html>", b'{"id": "', b"{}", b"[1]", b'{"a":' * 100_000], ids=len
)
@pytest.mark.parametrize("status", [200, 502])
def test_what_is_no_reply_is_an_error_with_a_reason(dialect, body, status):
    read = dialect.read_reply(http(body, status))
    assert read.ending == "error"
    assert 0 < len(read.error) < 300


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": 1, "b": "xy', {"a": 1}),
        ('{"a": [1, {"b": true}, "c', {"a": [1, {"b": True}]}),
        ('{"a": "x\\"y", "b":', {"a": 'x"y'}),
        ('{"a": 1,}', {}),
        ("[1, 2", {}),
        ("", {}),
    ],
)
def test_the_readable_part_of_broken_arguments(text, expected):
    assert readable_part(text) == expected


def chunk(finish_reason=None, index=0, **delta):
    return {"id": "c1", "choices": [{"index": index, "delta": delta, "finish_reason": finish_reason}]}


def call(use_id, arguments, name="stock", **more):
    return {"id": use_id, "function": {"name": name, "arguments": arguments}, **more}


@pytest.mark.parametrize(
    "parts",
    [
        [call("a", '{"n": 1}'), call("b", '{"n": 2}')],
        [call("a", '{"n"', index=0), call("a", ": 1}", index=0), call("b", '{"n": 2}', index=0)],
        [call("a", "", index=0), call("b", '{"n": 2}', index=1), call("", '{"n": 1}', "", index=0)],
    ],
    ids=["no index", "one index, repeated names", "interleaved"],
)
def test_compatible_servers_number_their_calls_in_many_ways(parts):
    read = CHAT.read_reply(
        data_events({"choices": []}, *[chunk(tool_calls=[p]) for p in parts], chunk("stop"))
    )
    assert gist(read) == ("tools", "", (ToolUse("a", "stock", {"n": 1}), ToolUse("b", "stock", {"n": 2})))


def test_only_the_first_choice_is_read_and_its_reasoning_is_sent_again():
    chunks = [
        chunk(reasoning_content="Hm."),
        chunk(content="Yes"),
        chunk("length", 1, content="No"),
        chunk("stop"),
    ]
    read = CHAT.read_reply(data_events(*chunks))
    again = CHAT.read_reply(write(CHAT, read, stream=True))
    assert gist(read) == gist(again) == ("answer", "Yes", ())
    assert again.native["choices"][0]["message"]["reasoning_content"] == "Hm."


@pytest.mark.parametrize(
    "last",
    [
        {"type": "error", "message": "Busy."},
        {"type": "response.failed", "response": {"status": "failed", "error": {"message": "Busy."}}},
    ],
)
def test_a_response_that_fails_keeps_its_text(last):
    created = {"type": "response.created", "response": {"id": "r", "status": "in_progress", "output": []}}
    read = RESPONSES.read_reply(
        data_events(created, {"type": "response.output_text.delta", "delta": "Hi"}, last)
    )
    assert (read.ending, read.error, read.text) == ("error", "Busy.", "Hi")


def test_a_shell_that_the_provider_ran_is_no_use():
    output = [
        {"type": "shell_call", "call_id": "c", "action": {}},
        {"type": "shell_call_output", "call_id": "c"},
    ]
    assert gist(RESPONSES.read_reply(http({"status": "completed", "output": output}))) == ("answer", "", ())
