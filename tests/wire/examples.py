"""Small requests and replies in each dialect."""

import itertools
import json

import pytest

from replay.calls import Chunk, HttpReply, ToolUse
from replay.wire.chat import Chat
from replay.wire.messages import Messages
from replay.wire.responses import Responses

ANTHROPIC, CHAT, RESPONSES = Messages(), Chat(), Responses()
DIALECTS = (ANTHROPIC, CHAT, RESPONSES)
SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}}
TEXT = "The lamp is 19,99 € — 램프, and it ships today."
USES = (ToolUse("call_1", "stock", {"sku": "L1", "big": 2**70}), ToolUse("call_2", "stock", {}))
QUESTION = {"role": "user", "content": "How much is the lamp?"}

every_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def request(dialect, *history, **settings):
    """It asks one question and offers one tool, and `history` follows the question."""
    function = {"name": "stock", "description": "Looks it up.", "parameters": SCHEMA}
    body = {
        ANTHROPIC: {
            "max_tokens": 2000,
            "tools": [{"name": "stock", "description": "Looks it up.", "input_schema": SCHEMA}],
        },
        CHAT: {"tools": [{"type": "function", "function": function}]},
        RESPONSES: {"tools": [{"type": "function", **function}]},
    }[dialect]
    return {"model": "model-1", dialect.history_key: [QUESTION, *history], **body, **settings}


def fresh_ids():
    numbers = itertools.count(100)
    return lambda prefix: f"{prefix}{next(numbers)}"


def write(dialect, reply, body=None, **settings):
    return dialect.write_reply(reply, {**(body or request(dialect)), **settings}, fresh=fresh_ids())


def http(data, status=200, **fields):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return HttpReply(status, chunks=(Chunk(data),), **fields)


def data_events(*payloads):
    return http(b"".join(b"data: %b\n\n" % json.dumps(payload).encode() for payload in payloads))


def gist(reply):
    return reply.ending, reply.text, reply.tool_uses


def refusal_of(dialect, body, earlier=lambda use_id: None, *, may_be_paused=True):
    """The first of them all, so that every rule meets every body."""
    return next(iter(list(dialect.refusals(body, earlier, may_be_paused))), None)
