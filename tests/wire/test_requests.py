"""Which dialect a request is in, what it says, its history on the server, and its size."""

from dataclasses import replace

import pytest

from replay import wire
from replay.calls import Message, ModelReply, ModelRequest, ToolResult, ToolSpec
from replay.wire.tokens import Estimator
from tests.wire.examples import (
    ANTHROPIC,
    CHAT,
    QUESTION,
    RESPONSES,
    SCHEMA,
    USES,
    every_dialect,
    refusal_of,
    request,
    write,
)

PICTURES = {
    ANTHROPIC: {"type": "image", "source": {"type": "base64", "data": "A" * 1_000_000}},
    CHAT: {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 1_000_000}},
    RESPONSES: {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 1_000_000},
}


def sent_back(dialect, reply):
    native = dialect.read_reply(write(dialect, reply)).native
    if dialect == ANTHROPIC:
        return [{"role": "assistant", "content": native["content"]}]
    return [native["choices"][0]["message"]] if dialect == CHAT else native["output"]


def results(dialect, content, uses=USES):
    if dialect == ANTHROPIC:
        blocks = [{"type": "tool_result", "tool_use_id": use.id, "content": content} for use in uses]
        return [{"role": "user", "content": blocks}]
    if dialect == CHAT:
        return [{"role": "tool", "tool_call_id": use.id, "content": content} for use in uses]
    return [{"type": "function_call_output", "call_id": use.id, "output": content} for use in uses]


@pytest.mark.parametrize(
    ("url", "dialect"),
    [
        ("https://api.anthropic.com/v1/messages?beta=true", ANTHROPIC),
        (
            "http://localhost/v1/projects/p/publishers/anthropic/models/claude:streamRawPredict",
            replace(ANTHROPIC, model="claude"),
        ),
        ("http://localhost:8080/chat/completions/", CHAT),
        ("http://localhost/openai/deployments/d/chat/completions?api-version=1", CHAT),
        ("http://localhost/any/prefix/responses", RESPONSES),
        ("http://localhost/v1/messages/count_tokens", None),
        ("http://localhost/v1/responses/resp_1/cancel", None),
        ("http://localhost/v1/threads/t/messages", None),
        ("http://[broken/responses", None),
    ],
)
def test_the_path_names_the_dialect(url, dialect):
    assert wire.dialect_for("post", url) == dialect
    assert wire.dialect_for("GET", url) is None


@pytest.mark.parametrize("path", ["/v1/messages", "/surveys/7/responses"])
def test_the_body_tells_other_services_apart(path):
    url = f"http://localhost{path}"
    assert (
        wire.dialect_for("POST", url, b'{"to": "Ada"}')
        is wire.dialect_for("POST", url, {"to": "Ada"})
        is None
    )
    assert (
        wire.dialect_for("POST", url, b'{"model": "m"}')
        is wire.dialect_for("POST", url, {"model": "m"})
        is not None
    )


@every_dialect
def test_one_conversation_reads_the_same_in_every_dialect(dialect):
    body = request(
        dialect, *sent_back(dialect, ModelReply("tools", "Looking.", USES)), *results(dialect, "3")
    )
    if dialect == CHAT:
        body["messages"].insert(0, {"role": "developer", "content": "Be brief."})
    else:
        body["system" if dialect == ANTHROPIC else "instructions"] = "Be brief."
    messages = (
        Message("user", QUESTION["content"]),
        Message("assistant", "Looking.", USES),
        Message("user", tool_results=(ToolResult("call_1", "3"), ToolResult("call_2", "3"))),
    )
    tools = (ToolSpec("stock", "Looks it up.", SCHEMA),)
    expected = ModelRequest("model-1", "Be brief.", messages, tools, max_tokens=body.get("max_tokens"))
    assert dialect.read_request(body) == expected
    assert refusal_of(dialect, body) is None


@pytest.mark.parametrize(
    ("dialect", "settings"),
    [
        (
            ANTHROPIC,
            {
                "tool_choice": {"type": "tool", "name": "stock", "disable_parallel_tool_use": True},
                "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
            },
        ),
        (
            CHAT,
            {
                "tool_choice": {"type": "function", "function": {"name": "stock"}},
                "parallel_tool_calls": False,
                "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
            },
        ),
        (
            RESPONSES,
            {
                "tool_choice": {"type": "function", "name": "stock"},
                "parallel_tool_calls": False,
                "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
            },
        ),
    ],
)
def test_what_binds_the_reply_is_read(dialect, settings):
    read = dialect.read_request(request(dialect, **settings))
    assert (read.tool_choice, read.forced_tool, read.parallel_tools) == ("required", "stock", False)
    assert read.output_schema == SCHEMA


@pytest.mark.parametrize(("name", "count"), [("stock", 1), ("other", 0)])
def test_allowed_tools_narrow_the_offer(name, count):
    nested = {"mode": "required", "tools": [{"type": "function", "function": {"name": name}}]}
    flat = {"mode": "required", "tools": [{"type": "function", "name": name}]}
    for dialect, choice in ((CHAT, {"allowed_tools": nested}), (RESPONSES, flat)):
        read = dialect.read_request(request(dialect, tool_choice={"type": "allowed_tools", **choice}))
        assert (read.tool_choice, len(read.tools)) == ("required", count)


@every_dialect
def test_media_is_noticed_in_messages_and_in_results(dialect):
    picture = [PICTURES[dialect]]
    read = dialect.read_request(
        request(dialect, {"role": "user", "content": picture}, *results(dialect, picture))
    )
    assert [message.has_media for message in read.messages] == [False, True, False]
    assert read.messages[-1].tool_results[0] == ToolResult("call_1", "", has_media=True)


@pytest.mark.parametrize(
    ("dialect", "item", "has_media"),
    [
        (ANTHROPIC, {"role": "assistant", "content": [{"type": "web_search_tool_result"}]}, True),
        (ANTHROPIC, {"role": "assistant", "content": [{"type": "thinking"}]}, False),
        (ANTHROPIC, {"role": "system", "content": [{"type": "tool_addition"}]}, False),
        (RESPONSES, {"type": "web_search_call"}, True),
        (RESPONSES, {"type": "tool_search_output"}, False),
        (RESPONSES, {"type": "reasoning"}, False),
    ],
)
def test_a_server_tools_work_is_media_and_thinking_is_not(dialect, item, has_media):
    assert any(m.has_media for m in dialect.read_request(request(dialect, item)).messages) is has_media


@pytest.mark.parametrize("dialect", [ANTHROPIC, RESPONSES], ids=lambda dialect: dialect.name)
def test_a_history_on_the_server_is_rebuilt_and_judged(dialect):
    first, reply = request(dialect), ModelReply("tools", "Looking.", USES)
    given = dialect.read_reply(write(dialect, reply))
    if dialect == ANTHROPIC:
        link = {"max_tokens": 2000, "thread": {"type": "continue", "previous_message_id": given.id}}
    else:
        link = {"tools": first["tools"], "previous_response_id": given.id}
    second = {"model": "model-1", dialect.history_key: results(dialect, "3"), **link}
    assert dialect.continues(second) == given.id
    whole = dialect.expand(second, first, given)
    spelled_out = request(dialect, *sent_back(dialect, reply), *results(dialect, "3"))
    assert dialect.normalise(whole) == dialect.normalise(spelled_out)
    assert refusal_of(dialect, whole) is None
    forgetful = {**second, dialect.history_key: results(dialect, "3", USES[:1])}
    assert refusal_of(dialect, dialect.expand(forgetful, first, given)).rule == "unanswered_call"


def test_a_result_in_a_conversation_continues_the_reply_that_asked_for_it():
    assert RESPONSES.continues({"conversation": {"id": "c"}, "input": results(RESPONSES, "3")}) == "call_1"
    assert RESPONSES.continues({"conversation": "c", "input": "Hi"}) is None
    assert RESPONSES.continues({"input": results(RESPONSES, "3")}) is None


def test_tools_that_come_and_go_in_the_history_are_read():
    added = {"type": "tool_definition", "definition": {"name": "price", "input_schema": {}}}
    changes = [
        {"type": "tool_addition", "tool": added},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "stock"}},
    ]
    read = ANTHROPIC.read_request(request(ANTHROPIC, {"role": "system", "content": changes}))
    assert [tool.name for tool in read.tools] == ["price"]
    found = {"type": "tool_search_output", "tools": [{"type": "function", "name": "price"}]}
    assert [tool.name for tool in RESPONSES.read_request(request(RESPONSES, found)).tools] == [
        "stock",
        "price",
    ]


def test_a_chain_whose_start_is_unseen_stays_in_doubt():
    first = {"model": "m", "previous_response_id": "resp_unseen", "input": results(RESPONSES, "3")}
    given = RESPONSES.read_reply(write(RESPONSES, ModelReply("answer", "Three.")))
    whole = RESPONSES.expand(
        {"model": "m", "previous_response_id": given.id, "input": "Thanks"}, first, given
    )
    assert refusal_of(RESPONSES, whole) is None
    assert RESPONSES.read_request(whole).messages[0].has_media


@every_dialect
def test_spellings_that_mean_the_same_are_normalised_and_others_are_not(dialect):
    def asking(words):
        part = {"type": "input_text" if dialect == RESPONSES else "text", "text": words}
        history = {dialect.history_key: [{"role": "user", "content": [part]}]}
        return dialect.normalise(request(dialect, stream=False, metadata=None, **history))

    assert asking(QUESTION["content"]) == dialect.normalise(request(dialect)) != asking("Another question")


def test_estimates_follow_the_cassettes_own_usage():
    def body(chars):
        return request(CHAT, {"role": "user", "content": "x" * chars})

    estimator = Estimator([(body(0), 500), (body(3000), 1500)])
    assert estimator.request(body(30_000)) == 10_500
    assert estimator.text("x" * 300) == 100


@every_dialect
def test_a_huge_result_is_huge_whatever_the_usage_said_and_a_picture_is_not(dialect):
    for estimator in (
        Estimator(),
        Estimator([(request(dialect, *results(dialect, "x" * n)), 1) for n in (1, 9999)]),
    ):
        assert estimator.request(request(dialect, *results(dialect, "x" * 2_000_000, USES[:1]))) > 200_000
        assert estimator.request(request(dialect, {"role": "user", "content": [PICTURES[dialect]]})) < 3000
