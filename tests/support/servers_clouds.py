"""A scripted model behind Gemini's and Bedrock's APIs. It is no real model, and shares no code with replay.

    with cloud_server([calls(("get_weather", {"city": "Seoul"})), says("It is 24 C.")]) as server:
        genai.Client(api_key="test", http_options={"base_url": server.url})
        boto3.client("bedrock-runtime", endpoint_url=server.url, ...)
        anthropic.AnthropicBedrock(base_url=server.url, ...)

It takes the reply whose index is the number of the model's turns in the history, or else the last one.
Gemini's calls have ids only with `ids=True`, and the first of a reply is signed.
"""

import base64
import json
import struct
import zlib
from itertools import groupby

from tests.support import servers_dialects as dialects
from tests.support.servers import Response, Server

SIGNATURE = base64.b64encode(b"\xfb\xff\xfe signed").decode()
"""It has the characters that URL-safe base64 spells otherwise."""


def cloud_server(script, *, ids=False):
    def answer(request):
        history = request.json.get("contents") or request.json["messages"]
        roles = [role for role, _ in groupby(item.get("role") for item in history)]
        number = roles.count("model") + roles.count("assistant")
        speech = script[min(number, len(script) - 1)]
        turn = dialects.Turn(
            **vars(speech),
            model="scripted",
            serial=str(number),
            input_tokens=len(request.body) // 4,
            output_tokens=9,
        )
        if request.path.endswith("enerateContent"):
            return _gemini(turn, request, ids)
        if "/converse" in request.path:
            return _converse(turn, request.path.endswith("-stream"))
        message = dialects.anthropic_message(turn)
        if request.json.get("stream"):
            return Response(dialects.anthropic_events(message), headers={"Content-Type": "text/event-stream"})
        if request.path.endswith("-stream"):
            events = [event.partition(b"data: ")[2].strip() for event in dialects.anthropic_events(message)]
            return _frames([("chunk", {"bytes": base64.b64encode(event).decode()}) for event in events])
        return message

    return Server(answer)


def _pieces(text):
    return [text[start : start + 8] for start in range(0, len(text), 8)]


def _gemini(turn, request, ids):
    def response(parts, **ending):
        return {
            "candidates": [
                {"content": {"role": "model", "parts": parts}, "index": 0, "avgLogprobs": -0.5, **ending}
            ],
            "usageMetadata": {
                "promptTokenCount": turn.input_tokens,
                "candidatesTokenCount": turn.output_tokens,
            },
            "modelVersion": turn.model,
            "responseId": f"r{turn.serial}",
        }

    thoughts = [{"text": turn.thinking, "thought": True}] if turn.thinking else []
    calls = [
        {"functionCall": {"name": name, "args": arguments, **({"id": f"c{turn.serial}{n}"} if ids else {})}}
        | ({} if n else {"thoughtSignature": SIGNATURE})
        for n, (name, arguments) in enumerate(turn.calls)
    ]
    ending = {"finishReason": turn.stop or "STOP"}
    if ":stream" not in request.path:
        return response([*thoughts, *[{"text": turn.text}] * bool(turn.text), *calls], **ending)
    parts = [*thoughts, *({"text": piece} for piece in _pieces(turn.text)), *calls]
    chunks = [*(response([part]) for part in parts), response([{"text": ""}], **ending)]
    if "alt=sse" not in request.target:
        return Response(json.dumps(chunks, indent=1), headers={"Content-Type": "application/json"})
    return Response(
        [f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks],
        headers={"Content-Type": "text/event-stream"},
    )


def _converse(turn, stream):
    blocks = []
    if turn.thinking:
        thought = {"text": turn.thinking, "signature": SIGNATURE}
        deltas = [{"reasoningContent": {name: value}} for name, value in thought.items()]
        blocks.append(({"reasoningContent": {"reasoningText": thought}}, None, deltas))
    if turn.text:
        blocks.append(({"text": turn.text}, None, [{"text": piece} for piece in _pieces(turn.text)]))
    for n, (name, arguments) in enumerate(turn.calls):
        call = {"toolUseId": f"tooluse_{turn.serial}{n}", "name": name}
        deltas = [{"toolUse": {"input": piece}} for piece in _pieces(json.dumps(arguments))]
        blocks.append(({"toolUse": call | {"input": arguments}}, {"toolUse": call}, deltas))
    stop = {"stopReason": turn.stop or ("tool_use" if turn.calls else "end_turn")}
    counts = {"inputTokens": turn.input_tokens, "outputTokens": turn.output_tokens}
    rest = {
        "usage": counts | {"totalTokens": sum(counts.values())},
        "metrics": {"latencyMs": 5},
        "performanceConfig": {"latency": "standard"},
    }
    if not stream:
        return (
            {"output": {"message": {"role": "assistant", "content": [block[0] for block in blocks]}}}
            | stop
            | rest
        )
    events = [("messageStart", {"role": "assistant"})]
    for index, (_, start, deltas) in enumerate(blocks):
        place = {"contentBlockIndex": index}
        events += [("contentBlockStart", place | {"start": start})] if start else []
        events += [("contentBlockDelta", place | {"delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", place))
    return _frames([*events, ("messageStop", stop), ("metadata", rest)])


def _frames(events):
    return Response(
        [_frame(*event) for event in events], headers={"Content-Type": "application/vnd.amazon.eventstream"}
    )


def _frame(name, payload):
    fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
        for key, value in fields.items()
    )
    data = json.dumps(payload | {"p": "abc"}).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + data
    return frame + struct.pack(">I", zlib.crc32(frame))
