"""Replies of Chat Completions, written whole or as chunks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from replay.calls import Ending, ModelReply, ToolUse
from replay.wire.arguments import arguments_text
from replay.wire.chat.reading import REASONING_FIELDS, TEXT_FIELDS, first_choice
from replay.wire.chat.requests import uses_functions
from replay.wire.dialect import Fresh
from replay.wire.envelope import Sample
from replay.wire.openai_common import CREATED_AT_S, output_schema
from replay.wire.payloads import Json, as_count, as_dict, as_text, content_text, objects, pieces

_FINISH_REASONS: dict[Ending, str] = {
    "answer": "stop",
    "tools": "tool_calls",
    "cut": "length",
    "refusal": "content_filter",
}
_MOST_CHOICES = 128
_THINKING = (*REASONING_FIELDS, "reasoning_details", "extra_content")


def completion(reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
    count = as_count(body.get("n"))
    if like and like.agrees(body, "n"):
        # Some servers give one choice whatever is asked.
        parts = [part for each in like.events or [like.reply.native] for part in objects(each.get("choices"))]
        count = len({as_count(part.get("index")) for part in parts}) if like.events else len(parts)
    choices = [
        {"index": index, **_choice(reply, body, fresh)} for index in range(min(count, _MOST_CHOICES) or 1)
    ]
    input_tokens = reply.input_tokens + reply.cached_tokens
    return {
        "id": fresh("chatcmpl-"),
        "object": "chat.completion",
        "created": CREATED_AT_S,
        "model": reply.model or as_text(body.get("model")),
        "choices": choices,
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": input_tokens + reply.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _choice(reply: ModelReply, body: Json, fresh: Fresh) -> Json:
    native = as_dict(first_choice(reply.native).get("message"))
    reason = _FINISH_REASONS[reply.ending]
    message: Json = {
        "role": "assistant",
        "content": reply.text or (None if reply.tool_uses else ""),
        "refusal": None,
        **{name: native[name] for name in _THINKING if native.get(name)},
    }
    if native.get("annotations") and native.get("content") == reply.text:
        message["annotations"] = native["annotations"]
    if reply.ending == "refusal" and reply.text and output_schema(body.get("response_format")) is not None:
        # Words can't stand where JSON is promised, so they have a field of their own.
        message |= {"content": None, "refusal": reply.text}
        reason = "stop"
    calls = [_call(use, body, objects(native.get("tool_calls")), fresh) for use in reply.tool_uses]
    if calls and uses_functions(body):
        message["function_call"] = calls[0]["function"]
        reason = "function_call" if reason == "tool_calls" else reason
    elif calls:
        message["tool_calls"] = calls
    return {"message": message, "logprobs": None, "finish_reason": reason}


def _call(use: ToolUse, body: Json, recorded: list[Json], fresh: Fresh) -> Json:
    use_id = use.id or fresh("call_")
    if any(as_dict(tool.get("custom")).get("name") == use.name for tool in objects(body.get("tools"))):
        text = use.raw or content_text(use.parameters.get("input"))
        return {"id": use_id, "type": "custom", "custom": {"name": use.name, "input": text}}
    # Some servers sign their calls in a field of their own, and want it back.
    like = next((call for call in recorded if as_dict(call.get("function")).get("name") == use.name), {})
    function = {"name": use.name, "arguments": arguments_text(use)}
    extra = {key: value for key, value in like.items() if key != "index"}
    return {**extra, "id": use_id, "type": "function", "function": function}


def chunks(whole: Json, body: Json, like: Sample | None) -> Iterator[Json]:
    head = {key: whole[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    before, last, after = _around(like.events if like else [])
    asks_usage = as_dict(body.get("stream_options")).get("include_usage")
    if not (like and like.events and like.agrees(body, "stream_options")):
        last, after = {}, [{"choices": [], "usage": whole["usage"]}] if asks_usage else []

    def usage_as_in(recorded: Json) -> Json:
        return {"usage": whole["usage"]} if recorded.get("usage") else {}

    yield from ({**chunk, **head} for chunk in before)
    for choice in whole["choices"]:
        place = {"index": choice["index"]}
        for delta in _deltas(choice["message"]):
            yield {**head, "choices": [{**place, "delta": delta, "finish_reason": None}]}
        ending = {**place, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield {**head, "choices": [ending], **usage_as_in(last)}
    yield from ({**chunk, **head, **usage_as_in(chunk)} for chunk in after)


def _around(recorded: list[Json]) -> tuple[list[Json], Json, list[Json]]:
    """The chunks before the first choice, the last that ends a choice, and those after it.

    Servers differ in which of them holds the usage, and in whether such a chunk has choices.
    """
    before = list(takewhile(lambda chunk: not first_choice(chunk), recorded))
    ends: dict[int, int] = {}
    for at, chunk in enumerate(recorded):
        for choice in objects(chunk.get("choices")):
            if choice.get("finish_reason"):
                ends.setdefault(as_count(choice.get("index")), at)
    if not ends:
        return before, {}, []
    end = max(ends.values())
    return before, recorded[end], [_without_ending(chunk) for chunk in recorded[end + 1 :]]


def _without_ending(chunk: Json) -> Json:
    """A server may repeat the recorded finish reason, which would overrule ours."""
    choices = [{**choice, "finish_reason": None} for choice in objects(chunk.get("choices"))]
    return {**chunk, "choices": choices}


def _deltas(message: Json) -> Iterator[Json]:
    yield {
        name: "" if name in TEXT_FIELDS and isinstance(value, str) else value
        for name, value in message.items()
        if name not in ("tool_calls", "function_call")
    }
    for name in TEXT_FIELDS:
        yield from ({name: piece} for piece in pieces(as_text(message.get(name))))
    if function := message.get("function_call"):
        yield {"function_call": {**function, "arguments": ""}}
        yield from ({"function_call": {"arguments": piece}} for piece in pieces(function["arguments"]))
    for index, call in enumerate(message.get("tool_calls", ())):
        part = call["type"]
        name = "input" if part == "custom" else "arguments"
        yield {"tool_calls": [{"index": index, **call, part: {**call[part], name: ""}}]}
        for piece in pieces(call[part][name]):
            yield {"tool_calls": [{"index": index, part: {name: piece}}]}
