"""What each API refuses: every case is a request that breaks one rule, and the same request mended."""

import pytest

from replay.calls import ModelReply
from tests.wire.examples import ANTHROPIC, CHAT, QUESTION, RESPONSES, refusal_of, request


def text(words):
    return {"type": "text", "text": words}


def use(use_id="a"):
    return {"type": "tool_use", "id": use_id, "name": "stock", "input": {}}


def result(use_id="a", **fields):
    return {"type": "tool_result", "tool_use_id": use_id, "content": "3", **fields}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def claude(*history, **settings):
    return ANTHROPIC, request(ANTHROPIC, *history, **settings)


def answered(*blocks, **settings):
    return claude(assistant(use()), user(*blocks), **settings)


def named(*names):
    return claude(tools=[{"name": name, "input_schema": {}} for name in names])


def budget(tokens):
    return claude(tools=[], thinking={"type": "enabled", "budget_tokens": tokens})


def chat(*history, **settings):
    return CHAT, request(CHAT, *history, **settings)


def calls(*ids, arguments="{}"):
    function = {"name": "stock", "arguments": arguments}
    return {
        "role": "assistant",
        "tool_calls": [{"id": i, "type": "function", "function": function} for i in ids],
    }


def tool(call_id="a", content="3"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def chat_named(name):
    return chat(tools=[{"type": "function", "function": {"name": name}}])


def responses(*history, **settings):
    return RESPONSES, request(RESPONSES, *history, **settings)


def call(call_id="a", **fields):
    return {"type": "function_call", "call_id": call_id, "name": "stock", "arguments": "{}", **fields}


def output(call_id="a", value="3"):
    return {"type": "function_call_output", "call_id": call_id, "output": value}


THOUGHT = {"type": "thinking", "thinking": "Look it up.", "signature": "s1"}
REDACTED = {"type": "redacted_thinking", "data": "d1"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
WAIT = [{"type": "wait_20261101", "name": "wait"}]
THINKS = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
BOTH_RESULTS = user(result("t"), result("u"))
THOUGHT_OUT = claude(assistant(THOUGHT, use("t"), REDACTED, use("u")), BOTH_RESULTS)
REASONED = responses(REASONING, call("r", id="fc_1"), output("r"))
GIVEN = {
    "u": ModelReply("tools", native={"content": [THOUGHT, use("t"), REDACTED, use("u")]}),
    "r": ModelReply("tools", native={"output": [REASONING, call("r", id="fc_1")]}),
    "p": ModelReply("pause"),
}

CASES = [
    (
        "unanswered_call",
        "messages.1: `tool_use` ids were found without `tool_result` blocks immediately after: b. Each",
        claude(assistant(use(), use("b")), user(result())),
        claude(assistant(use(), use("b")), user(result("b"), result())),
    ),
    ("unanswered_call", "after: a.", claude(assistant(use())), claude(assistant(use("p")))),
    ("result_after_text", "after: a.", answered(text("Hi"), result()), answered(result(), text("Hi"))),
    (
        "unknown_result_id",
        "messages.2.content.1: unexpected `tool_use_id` found in `tool_result` blocks: z.",
        answered(result(), result("z")),
        answered(result()),
    ),
    (
        "duplicate_call_id",
        "messages.3.content.0: `tool_use` ids must be unique",
        claude(*[assistant(use()), user(result())] * 2),
        claude(assistant(use()), user(result()), assistant(use("b")), user(result("b"))),
    ),
    (
        "duplicate_result",
        "multiple `tool_result` blocks with id: a",
        answered(result(), result()),
        answered(result()),
    ),
    ("wrong_role", "cannot be in `user`", claude(user(use())), answered(result())),
    ("empty_text", "blocks must be non-empty", claude(user(text(""))), claude(user(text("a")))),
    ("blank_text", "non-whitespace text", claude(user(text(" \n"))), claude(user(text(" a")))),
    ("empty_message", "messages.1: all messages must", claude(assistant(), QUESTION), claude(assistant())),
    (
        "empty_error_result",
        "messages.2.content.0.tool_result: content cannot be empty if `is_error` is true",
        answered(result(content="", is_error=True)),
        answered(result(content="")),
    ),
    (
        "error_result_media",
        "must be type `text`",
        answered(result(content=[IMAGE], is_error=True)),
        answered(result(content=[IMAGE])),
    ),
    (
        "result_content",
        "valid string",
        answered(result(content={"n": 3})),
        answered(result(content='{"n": 3}')),
    ),
    (
        "status_with_is_error",
        "cannot be sent together",
        answered(result(status="failed", is_error=True)),
        answered(result(status="failed")),
    ),
    (
        "running_without_wait",
        "needs the wait tool",
        answered(result(status="running")),
        answered(result(status="running"), tools=WAIT),
    ),
    ("tool_name", "tools.0.custom.name: String should match pattern", named("a.b"), named("a-b_1")),
    ("tool_name", "at most 128 characters", named("a" * 129), named("a" * 128)),
    ("duplicate_tool", "tools: Tool names must be unique.", named("a", "a"), named("a", "b")),
    (
        "prefill",
        "does not support assistant message prefill",
        claude(assistant(text("It is")), model="claude-opus-4-6"),
        claude(assistant(text("It is")), model="claude-sonnet-4-20250514"),
    ),
    (
        "edited_thinking",
        "messages.1.content.0: `thinking` or `redacted_thinking` blocks in the latest",
        claude(assistant({**THOUGHT, "thinking": "Edited."}, use("t"), REDACTED, use("u")), BOTH_RESULTS),
        THOUGHT_OUT,
    ),
    (
        "edited_thinking",
        "modified",
        claude(assistant(THOUGHT, REDACTED, use("t"), use("u")), BOTH_RESULTS),
        THOUGHT_OUT,
    ),
    (
        "edited_thinking",
        "modified",
        claude(assistant(use("t"), use("u")), BOTH_RESULTS, **THINKS),
        THOUGHT_OUT,
    ),
    ("thinking_budget", "equal to 1024", budget(1023), budget(1024)),
    ("thinking_budget", "must be greater than `thinking", budget(2000), budget(1999)),
    ("too_many_messages", "at most 100000", claude(*[QUESTION] * 100_000), claude(*[QUESTION] * 999)),
    ("missing_field", "max_tokens: Field required", claude(max_tokens=None), claude()),
    ("unknown_role", 'Unexpected role "tool"', claude(tool()), claude(QUESTION)),
    ("no_messages", "at least one", claude(messages=[]), claude()),
    (
        "unanswered_call",
        "The following tool_call_ids did not have response messages: b",
        chat(calls("a", "b"), tool()),
        chat(calls("a", "b"), tool("b"), tool()),
    ),
    (
        "unanswered_call",
        "messages: a",
        chat(calls("a"), QUESTION, tool()),
        chat(calls("a"), tool(), QUESTION),
    ),
    ("unknown_result_id", "response to a preceeding message", chat(tool()), chat(calls("a"), tool())),
    (
        "result_content",
        "messages[2].content",
        chat(calls("a"), tool(content=None)),
        chat(calls("a"), tool(content="")),
    ),
    ("empty_message", "got null", chat({"role": "assistant"}), chat({"role": "assistant", "content": ""})),
    (
        "empty_tool_calls",
        "empty array",
        chat({**calls(), "content": "a"}),
        chat({"role": "assistant", "content": "a"}),
    ),
    (
        "wrong_type",
        "arguments",
        chat(calls("a", arguments={}), tool()),
        chat(calls("a", arguments="{"), tool()),
    ),
    ("tool_name", "does not match pattern", chat_named("a b"), chat_named("a-b")),
    ("tool_name", "maximum length 64", chat_named("a" * 65), chat_named("a" * 64)),
    (
        "unanswered_call",
        "No tool output found for function call a.",
        responses(call()),
        responses(call(), output()),
    ),
    (
        "unknown_result_id",
        "No tool call found for function call output with call_id a.",
        responses(output()),
        responses(output(), previous_response_id="resp_unseen"),
    ),
    (
        "missing_reasoning",
        "Item 'fc_1' of type 'function_call' was provided without its required 'reasoning' item: 'rs_1'.",
        responses(call("r", id="fc_1"), output("r")),
        REASONED,
    ),
    ("missing_reasoning", "rs_1", responses(call("r", id="fc_1"), REASONING, output("r")), REASONED),
    (
        "result_content",
        "input[2].output",
        responses(call(), output(value={})),
        responses(call(), output(value="")),
    ),
    (
        "tool_name",
        "tools[0].name",
        responses(tools=[{"type": "function", "name": "a.b"}]),
        responses(tools=[{"type": "function", "name": "ab"}, {"type": "web_search"}]),
    ),
]

MARKED = {**text("a"), "cache_control": {"type": "ephemeral"}}
FORCED = {"type": "tool", "name": "stock"}
AS_JSON = {"response_format": {"type": "json_object"}}
SAID = {"type": "message", "id": "msg_1", "role": "assistant", "content": "So."}
MORE_CASES = [
    (
        "too_many_cache_marks",
        "Found 5",
        answered(result(content=[MARKED] * 3), MARKED, system=[MARKED]),
        answered(result(content=[MARKED] * 3), system=[MARKED]),
    ),
    (
        "lone_surrogate",
        "surrogate",
        answered(result(content="\ud83d")),
        answered(result(content="\U0001f600")),
    ),
    (
        "result_block",
        "'json'",
        answered(result(content=[{"type": "json"}])),
        answered(result(content=[IMAGE])),
    ),
    (
        "trailing_space",
        "trailing whitespace",
        claude(assistant(text("So "))),
        claude(assistant(text("So ")), QUESTION),
    ),
    ("call_id", "pattern", claude(assistant(use("f.a:0")), user(result("f.a:0"))), answered(result())),
    ("empty_text", "system:", claude(system=[text("")]), claude(system="")),
    (
        "forced_tool_choice",
        "Thinking may not",
        claude(tool_choice=FORCED, **THINKS),
        claude(tool_choice=FORCED),
    ),
    (
        "unknown_forced_tool",
        "'other'",
        claude(tool_choice={**FORCED, "name": "other"}),
        claude(tool_choice=FORCED),
    ),
    (
        "choice_without_tools",
        "tool_choice",
        claude(tool_choice=FORCED, tools=[]),
        claude(tool_choice={"type": "none"}, tools=[]),
    ),
    (
        "duplicate_result",
        "'a'",
        chat(calls("a"), tool(), tool()),
        chat(calls("a"), tool(), calls("a"), tool()),
    ),
    (
        "choice_without_tools",
        "parallel_tool_calls",
        chat(tools=None, parallel_tool_calls=False),
        chat(parallel_tool_calls=False),
    ),
    (
        "unknown_forced_tool",
        "'other'",
        chat(tool_choice={"type": "function", "function": {"name": "other"}}),
        chat(tool_choice={"type": "function", "function": {"name": "stock"}}),
    ),
    ("call_id", "length 40", chat(calls("a" * 41), tool("a" * 41)), chat(calls("a" * 40), tool("a" * 40))),
    (
        "result_media",
        "Image URLs",
        chat(calls("a"), tool(content=[{"type": "image_url"}])),
        chat(user({"type": "image_url"})),
    ),
    ("json_not_asked", "the word 'json'", chat(**AS_JSON), chat(user(text("In JSON.")), **AS_JSON)),
    ("too_many_tools", "128", chat(tools=chat()[1]["tools"] * 129), chat(tools=chat()[1]["tools"] * 128)),
    (
        "lone_reasoning",
        "following item",
        responses(REASONING, QUESTION),
        responses(REASONING, SAID, QUESTION),
    ),
    ("duplicate_item", "msg_1", responses(SAID, QUESTION, SAID), responses(SAID, QUESTION)),
    (
        "choice_without_tools",
        "tool_choice",
        responses(tools=[], tool_choice="required"),
        responses(tools=[], tool_choice="auto"),
    ),
    ("call_id", "length 64", responses(call("a" * 65), output("a" * 65)), responses(call(), output())),
]

TAKEN = {
    "roles in a row": claude(
        QUESTION, assistant(text("a")), assistant(use(), use("b")), user(result()), user(result("b"))
    ),
    "system as a role": claude(assistant(use()), user(result()), {"role": "system", "content": "Be brief."}),
    "a result without content": answered({"type": "tool_result", "tool_use_id": "a"}),
    "a later result for a running call": claude(
        assistant(use()),
        user(result(status="running")),
        assistant(text("Waiting.")),
        user(result()),
        tools=WAIT,
    ),
    "a paused server tool": claude(assistant({**use(), "type": "server_tool_use"}), model="claude-opus-4-6"),
    "a thread that adds no message": claude(
        messages=[], thread={"type": "continue", "previous_message_id": "m"}
    ),
    "blank text between cited passages": claude(assistant(text("a"), text(" "), text("b")), QUESTION),
    "a new system prompt before thinking, which only some accounts refuse": (
        ANTHROPIC,
        {**THOUGHT_OUT[1], "model": "claude-fable-5-1", "system": "Changed."},
    ),
    "unknown blocks": claude(user({"type": "hologram"})),
    "a refusal in place of content": chat({"role": "assistant", "content": None, "refusal": "No."}, QUESTION),
    "a call without its item's id needs no reasoning": responses(call("r"), output("r")),
    "a message between a call and its output": responses(call(), QUESTION, output()),
    "a reference to a call": responses({"type": "item_reference", "id": "fc_1"}, output()),
    "a call that is in a conversation": responses(output(), conversation="conv_1"),
    "input as a string": responses(input="Hi"),
}


def judge(dialect, body):
    return refusal_of(dialect, body, GIVEN.get, may_be_paused=False)


@pytest.mark.parametrize(
    ("rule", "words", "broken", "mended"),
    CASES + MORE_CASES,
    ids=[f"{case[2][0].name}-{case[0]}" for case in CASES + MORE_CASES],
)
def test_a_broken_rule_is_refused_and_the_mended_request_is_not(rule, words, broken, mended):
    refusal = judge(*broken)
    assert (refusal.rule, refusal.status) == (rule, 400)
    assert words in refusal.message
    assert judge(*mended) is None


@pytest.mark.parametrize("name", TAKEN)
def test_what_the_api_takes_is_not_refused(name):
    assert judge(*TAKEN[name]) is None


def test_a_paused_reply_that_is_sent_back_is_no_prefill():
    _, body = claude(assistant(text("Still working.")), model="claude-opus-4-6")
    assert refusal_of(ANTHROPIC, body, may_be_paused=True) is None
