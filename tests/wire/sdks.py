"""The real SDKs, given a written reply as their HTTP response."""

import json

import anthropic
import httpx
import httpx2
import openai
import pydantic
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from replay.http.events import read_sse
from tests.wire.examples import ANTHROPIC, CHAT, QUESTION, RESPONSES

_TYPES = {
    ANTHROPIC: (Message, pydantic.TypeAdapter(RawMessageStreamEvent)),
    CHAT: (ChatCompletion, pydantic.TypeAdapter(ChatCompletionChunk)),
    RESPONSES: (Response, pydantic.TypeAdapter(ResponseStreamEvent)),
}


def validate(dialect, reply):
    """The SDKs build their objects without checking them, so their types are applied here."""
    whole, event_type = _TYPES[dialect]
    if reply.body.startswith(b"{"):
        whole.model_validate_json(reply.body, strict=True)
    for event in read_sse(reply.body):
        if event.data != b"[DONE]":
            event_type.validate_json(event.data, strict=True)


def ask(dialect, reply, *, stream):
    """The SDK's object for the reply. A stream goes through the SDK's stream helper."""

    # Older releases of Anthropic's SDK are built on httpx.
    http = (
        httpx if dialect == ANTHROPIC and issubclass(anthropic.DefaultHttpxClient, httpx.Client) else httpx2
    )

    def respond(request):
        return http.Response(reply.status, headers=reply.headers, content=(c.data for c in reply.chunks))

    sdk = anthropic.Anthropic if dialect == ANTHROPIC else openai.OpenAI
    transport = http.Client(transport=http.MockTransport(respond), trust_env=False)
    with sdk(api_key="unused", max_retries=0, http_client=transport) as client:
        arguments = {"model": "model-1", dialect.history_key: [QUESTION]}
        if dialect == ANTHROPIC:
            api, arguments = client.messages, {**arguments, "max_tokens": 100}
        else:
            api = client.chat.completions if dialect == CHAT else client.responses
        if not stream:
            return api.create(**arguments)
        with api.stream(**arguments) as events:
            if dialect == ANTHROPIC:
                return events.get_final_message()
            if dialect == CHAT:
                return events.get_final_completion()
            # The helper's own final response is only ever a completed one.
            return list(events)[-1].response


def said(dialect, result):
    """The text, and each call's id, name and arguments."""
    if dialect == ANTHROPIC:
        text = "".join(block.text for block in result.content if block.type == "text")
        return text, [
            (block.id, block.name, block.input) for block in result.content if block.type == "tool_use"
        ]
    if dialect == CHAT:
        message = result.choices[0].message
        calls = [(call.id, call.function) for call in message.tool_calls or ()]
        text = message.content or ""
    else:
        calls = [(item.call_id, item) for item in result.output if item.type == "function_call"]
        text = result.output_text
    return text, [(call_id, call.name, json.loads(call.arguments)) for call_id, call in calls]
