"""What Gemini and Converse refuse, what they take, and that no odd body makes their dialects raise."""

import base64
import json

import pytest

from replay.calls import ModelReply, ToolUse
from replay.wire import dialect_for
from tests.wire.examples import fresh_ids, http, refusal_of
from tests.wire.test_junk import spoiled

GEMINI = dialect_for("POST", "https://g.example/v1/models/gemini-3-flash:generateContent")
CONVERSE = dialect_for("POST", "https://b.example/model/claude/converse")
SIGNATURE = base64.b64encode(b"\xfb\xff\xfe signed").decode()


def gemini(*turns, name="stock"):
    contents = [{"role": role, "parts": list(parts)} for role, *parts in (("user", {"text": "Hi"}), *turns)]
    schema = {"type": "OBJECT", "properties": {"sku": {"type": "STRING"}}}
    return {"contents": contents, "tools": [{"functionDeclarations": [{"name": name, "parameters": schema}]}]}


def call(signature=SIGNATURE, sku="A1"):
    return {"functionCall": {"name": "stock", "args": {"sku": sku}}, "thoughtSignature": signature}


def converse(*turns, name="stock"):
    messages = [
        {"role": role, "content": list(blocks)} for role, *blocks in (("user", {"text": "Hi"}), *turns)
    ]
    return {
        "messages": messages,
        "toolConfig": {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": {}}}}]},
    }


def use(id="a"):
    return {"toolUse": {"toolUseId": id, "name": "stock", "input": {}}}


def result(id="a", content=({"text": "4"},), **more):
    return {"toolResult": {"toolUseId": id, "content": list(content), **more}}


RESPONSE = {"functionResponse": {"name": "stock", "response": {"output": 4}}}
SIGNED = GEMINI.read_reply(http({"candidates": [{"content": {"parts": [call()]}, "finishReason": "STOP"}]}))
CASES = [
    (GEMINI, None, gemini(("model", call(), call(None, "B2")), ("user", RESPONSE, RESPONSE))),
    (
        GEMINI,
        None,
        gemini(("model", call(SIGNATURE.replace("+", "-").replace("/", "_"))), ("user", RESPONSE)),
    ),
    (GEMINI, None, gemini(("model", call("skip_thought_signature_validator")), ("user", RESPONSE))),
    (
        GEMINI,
        None,
        gemini(
            ("model", call(None)), ("user", RESPONSE), ("model", {"text": "4"}), ("user", {"text": "And?"})
        ),
    ),
    (GEMINI, "missing_signature", gemini(("model", call(None)), ("user", RESPONSE))),
    (
        GEMINI,
        "corrupted_signature",
        gemini(("model", call(base64.b64encode(SIGNATURE.encode()).decode())), ("user", RESPONSE)),
    ),
    (
        GEMINI,
        "unanswered_call",
        gemini(("model", call(), call(None, "B2")), ("user", RESPONSE), ("user", RESPONSE)),
    ),
    (GEMINI, "unanswered_call", gemini(("model", call()), ("user", {"text": "Well?"}))),
    (GEMINI, "unknown_result_id", gemini(("model", {"text": "So."}), ("user", RESPONSE))),
    (GEMINI, "call_out_of_turn", {"contents": gemini(("model", call()), ("user", RESPONSE))["contents"][1:]}),
    (GEMINI, "empty_message", gemini(("model",), ("user", {"text": "Well?"}))),
    (
        GEMINI,
        "result_content",
        gemini(("model", call()), ("user", {"functionResponse": {"name": "stock", "response": [4]}})),
    ),
    (GEMINI, "tool_name", gemini(name="1st")),
    (
        CONVERSE,
        None,
        converse(("assistant", use(), use("b")), ("user", result("b"), result(content=[{"text": ""}]))),
    ),
    (CONVERSE, "unanswered_call", converse(("assistant", use(), use("b")), ("user", result()))),
    (CONVERSE, "unknown_result_id", converse(("assistant", use()), ("user", result(), result("b")))),
    (CONVERSE, "duplicate_result", converse(("assistant", use()), ("user", result(), result()))),
    (
        CONVERSE,
        "missing_tool_config",
        {"messages": converse(("assistant", use()), ("user", result()))["messages"]},
    ),
    (
        CONVERSE,
        "empty_error_result",
        converse(("assistant", use()), ("user", result(content=[], status="error"))),
    ),
    (CONVERSE, "result_content", converse(("assistant", use()), ("user", result(content=[{"json": [4]}])))),
    (CONVERSE, "blank_text", converse(("assistant", {"text": ""}), ("user", {"text": "Well?"}))),
    (CONVERSE, "empty_message", converse(("assistant",), ("user", {"text": "Well?"}))),
    (CONVERSE, "tool_name", converse(name="shop.stock")),
    (CONVERSE, "too_many_cache_marks", converse(("user", *[{"cachePoint": {"type": "default"}}] * 5))),
    (
        CONVERSE,
        "wrong_type",
        converse(("assistant", {"toolUse": {**use()["toolUse"], "input": ""}}), ("user", result())),
    ),
    (GEMINI, "empty_part", gemini(("model", {"text": None}), ("user", {"text": "Well?"}))),
    (
        GEMINI,
        "wrong_type",
        gemini(("model", {"functionCall": {"name": "stock", "args": "{}"}}), ("user", RESPONSE)),
    ),
]


@pytest.mark.parametrize(
    ("dialect", "rule", "body"), CASES, ids=lambda value: value if isinstance(value, str) else ""
)
def test_the_rule_that_a_request_breaks(dialect, rule, body):
    refusal = refusal_of(dialect, body, {SIGNED.tool_uses[0].id: SIGNED}.get)
    assert (refusal and refusal.rule) == rule


def test_signatures_are_equal_as_bytes():
    standard, url_safe = (gemini(("model", call(text))) for text in (SIGNATURE, "-__-IHNpZ25lZA"))
    assert (
        GEMINI.normalise(standard)
        == GEMINI.normalise(url_safe)
        != GEMINI.normalise(gemini(("model", call("AAAA"))))
    )


def test_the_same_call_twice_has_two_ids_on_which_reply_and_history_agree():
    before = gemini(("model", call()), ("user", RESPONSE))
    again = GEMINI.read_reply(http(SIGNED.native), lambda: before).tool_uses[0].id
    messages = GEMINI.read_request(gemini(*[("model", call()), ("user", RESPONSE)] * 2)).messages
    ids = [each.id for message in messages for each in (*message.tool_uses, *message.tool_results)]
    assert ids == [SIGNED.tool_uses[0].id] * 2 + [again] * 2
    assert again != ids[0]


@pytest.mark.parametrize(("dialect", "body"), [CASES[0][::2], CASES[13][::2]], ids=["gemini", "converse"])
def test_no_odd_value_makes_it_raise(dialect, body):
    reply = ModelReply("tools", "Hi", (ToolUse("a", "stock", {"sku": "A1"}),))
    for odd in (each for each in spoiled(body) if isinstance(each, dict)):
        dialect.read_request(odd)
        refusal_of(dialect, odd, lambda _: SIGNED)
        assert dialect.normalise(dialect.normalise(odd)) == dialect.normalise(odd)
        assert dialect.read_reply(dialect.write_reply(reply, odd, fresh=fresh_ids()), odd.copy).text == "Hi"
    for odd in spoiled(json.loads(dialect.write_reply(reply, body, fresh=fresh_ids()).body)):
        if (read := dialect.read_reply(http(odd))).ending != "error":
            assert dialect.read_reply(dialect.write_reply(read, body, fresh=fresh_ids())).ending != "error"
