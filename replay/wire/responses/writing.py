"""Replies of the Responses API, written whole or as events."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from replay.calls import ModelReply, ToolUse
from replay.wire.arguments import arguments_text
from replay.wire.dialect import Fresh
from replay.wire.layout import arrange
from replay.wire.openai_common import CREATED_AT_S, output_schema
from replay.wire.payloads import Json, as_dict, as_text, content_text, kind, objects, pieces
from replay.wire.responses import items, requests
from replay.wire.responses.reading import output_of

_PREFIXES = {"message": "msg_", "reasoning": "rs_"}
_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "reasoning", "text", "metadata")
_STREAMED_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}


def reasons(body: Json, usual: ModelReply | None) -> bool:
    settings = as_dict(body.get("reasoning"))
    asked = any(settings.values()) and settings.get("effort") != "none"
    return asked or any(kind(item) == "reasoning" for item in output_of(usual))


def with_reasoning(reply: ModelReply, fresh: Fresh) -> ModelReply:
    uses = tuple(replace(use, id=fresh("call_")) for use in reply.tool_uses)
    item = {"type": "reasoning", "id": "", "summary": [], "encrypted_content": fresh("enc")}
    return replace(reply, tool_uses=uses, native={"output": [item]})


def response(reply: ModelReply, body: Json, fresh: Fresh) -> Json:
    # Words can't stand where JSON is promised, so a refusal then has a part of its own.
    in_part = reply.ending == "refusal" and output_schema(as_dict(body.get("text")).get("format")) is not None
    in_part = in_part and bool(reply.text)
    reason = None if in_part else {"cut": "max_output_tokens", "refusal": "content_filter"}.get(reply.ending)
    output = _output(reply, body, fresh, in_part)
    if reason and output and (not reply.tool_uses or reply.tool_uses[-1].cut):
        output[-1] = {**output[-1], "status": "incomplete"}
    input_tokens = reply.input_tokens + reply.cached_tokens
    conversation = requests.conversation_id(body)
    return {
        "id": fresh("resp_"),
        "object": "response",
        "created_at": CREATED_AT_S,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "model": reply.model or as_text(body.get("model")),
        "output": output,
        "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": objects(body.get("tools")),
        **{key: body[key] for key in _ECHOED if key in body},
        **({"conversation": {"id": conversation}} if conversation else {}),
        "usage": {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input_tokens + reply.output_tokens,
        },
    }


def _output(reply: ModelReply, body: Json, fresh: Fresh, refuses: bool) -> list[Json]:
    native = output_of(reply)
    recorded = items.agents_calls(native)
    calls = [_call(use, body, recorded, fresh) for use in reply.tool_uses]
    part: Json = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
    part = {"type": "refusal", "refusal": reply.text} if refuses else part
    message = {"type": "message", "id": "", "role": "assistant", "status": "completed", "content": [part]}
    other_work = any(kind(item) not in (*_PREFIXES, *items.CALLS) for item in native)
    text = [message] if reply.text or not (calls or other_work) else []
    unchanged = reply.text and reply.text == items.said(native) and not refuses
    theirs = {kind(call) for call in recorded}
    output = arrange(native, None if unchanged else text, calls, "message", theirs)
    # A recorded reply may be given twice, and frameworks drop an item whose id they have seen.
    return [
        {**item, "id": fresh(_PREFIXES[kind(item)])} if kind(item) in _PREFIXES else item for item in output
    ]


def _call(use: ToolUse, body: Json, recorded: list[Json], fresh: Fresh) -> Json:
    like = next((item for item in recorded if items.use_of(item).name == use.name), {})
    namespace, tool = next(
        (pair for pair in requests.offered(body) if pair[1].get("name") == use.name), ("", {})
    )
    ids = {"call_id": use.id or fresh("call_"), "status": "completed"}
    named = {"name": use.name, "namespace": namespace} if namespace else {"name": use.name}
    if kind(tool) == "custom":
        text = use.raw or content_text(use.parameters.get("input"))
        return {"type": "custom_tool_call", "id": fresh("ctc_"), **ids, **named, "input": text}
    if use.name in items.BUILT_IN and not tool and kind(like) != "function_call":
        given = use.parameters if "actions" in use.parameters else {items.BUILT_IN[use.name]: use.parameters}
        checks: Json = {"pending_safety_checks": []} if use.name == "computer" else {}
        return {**checks, **like, "type": f"{use.name}_call", "id": fresh("tc_"), **ids, **given}
    return {
        **like,
        "type": "function_call",
        "id": fresh("fc_"),
        **ids,
        **named,
        "arguments": arguments_text(use),
    }


def events(whole: Json) -> Iterator[Json]:
    begun: Json = {**whole, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(whole["output"]):
        yield {"type": "response.output_item.added", "output_index": index, "item": _opening(item)}
        for event in _filling(item):
            yield {**event, "item_id": item["id"], "output_index": index}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def _opening(item: Json) -> Json:
    if field := _STREAMED_FIELDS.get(kind(item)):
        return {**item, field: "", "status": "in_progress"}
    if kind(item) == "message":
        return {**item, "content": [], "status": "in_progress"}
    return {**item, "summary": []} if kind(item) == "reasoning" else item


def _filling(item: Json) -> Iterator[Json]:
    if field := _STREAMED_FIELDS.get(kind(item)):
        *deltas, done = _text_events(f"{kind(item)}_{field}", field, item, {})
        yield from deltas
        yield {**done, "name": item.get("name")}
    elif kind(item) == "message":
        for index, part in enumerate(objects(item.get("content"))):
            yield from _part("content_part", kind(part), part, {"content_index": index})
    elif kind(item) == "reasoning":
        for index, part in enumerate(objects(item.get("summary"))):
            yield from _part(
                "reasoning_summary_part", "reasoning_summary_text", part, {"summary_index": index}
            )


def _part(part_name: str, text_name: str, part: Json, place: Json) -> Iterator[Json]:
    field = "refusal" if text_name == "refusal" else "text"
    yield {"type": f"response.{part_name}.added", **place, "part": {**part, field: ""}}
    if text_name in ("output_text", "refusal", "reasoning_summary_text"):
        yield from _text_events(
            text_name, field, part, {**place, "logprobs": []} if text_name == "output_text" else place
        )
    yield {"type": f"response.{part_name}.done", **place, "part": part}


def _text_events(name: str, field: str, holder: Json, extra: Json) -> Iterator[Json]:
    text = as_text(holder.get(field))
    for piece in pieces(text):
        yield {"type": f"response.{name}.delta", **extra, "delta": piece}
    yield {"type": f"response.{name}.done", **extra, field: text}
