"""Google's `generateContent`, on the Gemini API and on Vertex.

The model, and whether the reply is a stream, are in the path. A request may spell each field in camel case
or with underscores, give an enum as its number, and give one object in place of a list.

A call need not have an id, and some frameworks add one that the model never gave. So an id is made from the
call's name and arguments, and from how many such calls the history holds before it. A reply and its copy in
a later request agree on that, also when older turns have been dropped.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any, Literal, NamedTuple

from replay.calls import (
    Ending,
    HttpReply,
    Message,
    ModelReply,
    ModelRequest,
    Refusal,
    ToolResult,
    ToolSpec,
    ToolUse,
)
from replay.http.events import SSE, Event, read_sse
from replay.wire.dialect import THOUGHT, Block, Dialect, Earlier, EventRole, Framing, Fresh, error_text
from replay.wire.envelope import Sample, arrange
from replay.wire.payloads import (
    Json,
    as_count,
    as_dict,
    as_list,
    as_text,
    dump,
    dump_text,
    json_reply,
    load_object,
    objects,
    pieces,
    without_defaults,
)

_MADE_ID = "replay-call-"
_WINDOW_TOKENS = 2**20
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}

# Framings


def _read_lines(body: bytes) -> Iterator[Event]:
    """The SDK also takes a last event that lacks its blank line, and an error that lacks `data:`."""
    read = 0
    for event in read_sse(body + b"\n\n"):
        read += len(event.raw)
        yield event
    if error_text(load_object(body[read:])):
        yield Event("", body[read:], body[read:])


_BETWEEN_ITEMS = re.compile(r"[\s,]*+")


def _read_array(body: bytes) -> Iterator[Event]:
    """The opening bracket is an event with no data, and each item takes the comma after it."""
    text, decoder = body.decode("utf-8", "surrogateescape").lstrip(), json.JSONDecoder()
    if not text.startswith("["):
        return
    yield Event("", b"", b"[")
    start = 1
    while (opening := _after_gap(text, start)) < len(text) and text[opening] != "]":
        try:
            end = decoder.raw_decode(text, opening)[1]
        except (ValueError, RecursionError):
            end = len(text)
        raw_end = _after_gap(text, end)
        yield Event(
            "",
            *(part.encode("utf-8", "surrogateescape") for part in (text[opening:end], text[start:raw_end])),
        )
        start = raw_end


def _after_gap(text: str, start: int) -> int:
    gap = _BETWEEN_ITEMS.match(text, start)
    return gap.end() if gap else start


_LINES = Framing((("content-type", SSE),), _read_lines, lambda _: b'data: {"candidates": "\r\n\r\n')
_ARRAY = Framing((("content-type", "application/json"),), _read_array, lambda _: b'[{"candidates": "')
"""A stream that was asked for without `alt=sse`."""


class Gemini(Dialect):
    name = "gemini"
    route = re.compile(
        r"/(?:models|tunedModels|endpoints)/(?P<model>[^:]+):(?:g|(?P<stream>streamG))enerateContent$"
    )
    signs = ("contents",)
    counting_route = re.compile(r"/models/[^:]+:countTokens$")
    history_key = "contents"
    prompt_keys = ("systemInstruction", "system_instruction", "tools", "generateContentRequest")
    opaque_keys = ("thoughtSignature", "thought_signature")
    media_keys = ("inlineData", "inline_data")
    own_fields = frozenset(
        (
            "candidates",
            "content",
            "finishReason",
            "finishMessage",
            "continuationToken",
            "promptFeedback",
            "error",
        )
    )
    strict_names = True
    was_plain_http = True
    billing_status = 429
    too_long_text = "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit})."
    layouts = frozenset(("split_text", "text_last"))
    piece_paths = (("candidates", 0, "content", "parts", 0, "text"),)

    @classmethod
    def at(cls, path: re.Match[str], query: str) -> Dialect:
        stream = bool(path["stream"])
        return cls(path["model"], stream, _ARRAY if stream and "alt=sse" not in query else _LINES)

    @staticmethod
    def counted(tokens: int) -> Json:
        return {"totalTokens": tokens}

    def _read_request(self, body: Json, earlier: Earlier) -> ModelRequest:
        return _read_request(body, earlier)

    def normalise_settings(self, body: Json) -> Json:
        return without_defaults(body, {"tools": [], "generationConfig": {}, "safetySettings": []})

    def normalise_item(self, item: Any) -> Any:
        if not isinstance(item, dict) or not isinstance(item.get("parts"), list):
            return item
        return {**without_defaults(item, {}), "parts": [_normalise_part(part) for part in item["parts"]]}

    def refusals(self, body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
        yield from _check_fields(body)
        turns = _turns(body, earlier)
        yield from _check_pairs(turns, cached=bool(_get(body, "cachedContent")))
        if (version := _VERSION.search(self.model)) and int(version[1]) >= _FIRST_TO_CHECK_SIGNATURES:
            yield from _check_signatures(turns, earlier)

    def too_large(self, size_bytes: int, tokens: int, limit_tokens: int) -> Refusal | None:
        return super().too_large(size_bytes, tokens, max(limit_tokens, _WINDOW_TOKENS))

    def write_refusal(self, refusal: Refusal) -> HttpReply:
        return self.write_error(refusal.status, refusal.message)

    def write_error(self, status: int, message: str, *, retry_after_s: float | None = None) -> HttpReply:
        body = self._error(status, message)
        if retry_after_s is not None:
            wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{retry_after_s:g}s"}
            body["error"]["details"] = [wait]
        headers = super().write_error(status, message, retry_after_s=retry_after_s).headers
        return replace(json_reply(status, [body] if self.framing is _ARRAY else body), headers=headers)

    def _error(self, status: int, message: str) -> Json:
        name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "FAILED_PRECONDITION")
        return {"error": {"code": status, "message": message, "status": name}}

    def read_reply(self, reply: HttpReply, sent: Callable[[], Json] = dict) -> ModelReply:
        result = super().read_reply(reply)
        if all(use.id for use in result.tool_uses):
            return result
        ids = _Ids()
        for content in _listed(sent().get("contents")):
            for call in _all_of(_parts(content), "functionCall"):
                ids.next(_use(call))
        made = [ids.next(use) for use in result.tool_uses]
        uses = [replace(use, id=use.id or own) for use, own in zip(result.tool_uses, made, strict=True)]
        return replace(result, tool_uses=tuple(uses))

    def _read_message(self, message: Json) -> ModelReply | None:
        return _read_response(message)

    def _read_stream(self, events: Iterable[Event]) -> ModelReply | None:
        return _read_stream(events)

    def _message(self, reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
        return _response(replace(reply, model=reply.model or self.model), body, fresh, like)

    def _events(self, message: Json, reply: ModelReply, body: Json, like: Sample | None) -> Iterable[Json]:
        return _chunks(message, like) if "candidates" in message else [message]

    def _condensed(self, events: list[Json], message: Json) -> list[Json]:
        return [message]

    def thinking(self, body: Json) -> Literal["unasked", "optional", "required"]:
        shown = _get(_get(_get(body, "generationConfig"), "thinkingConfig"), "includeThoughts")
        return "optional" if shown else "unasked"

    def has_thinking(self, reply: ModelReply | None) -> bool:
        return any(part.get("thought") for part in _parts_of(reply))

    def _native(self, blocks: Sequence[Block], fresh: Fresh) -> Json:
        return {"candidates": [{"content": {"parts": list(map(_native_part, blocks))}}]}

    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]:
        if self.framing is _LINES:
            return [b"data: %b\r\n\r\n" % _dump(event) for event in events]
        *items, last = map(_dump, events)
        return [b"[", *(item + b"\n,\r\n" for item in items), last + b"\n]"]

    def stream_error_event(self) -> bytes:
        return list(self._framed([self._error(503, "The model is overloaded. Please try again later.")]))[-1]

    def _event_kind(self, payload: Json) -> tuple[object, ...]:
        return (self._event_role(payload) == "stop",)

    def _event_role(self, payload: Json) -> EventRole:
        candidate = _first_candidate(payload)
        if candidate.get("finishReason") or payload.get("error") or _block_reason(payload):
            return "stop"
        said = any(part.get("text") or part.get("functionCall") for part in _parts(candidate.get("content")))
        return "delta" if said else "other"


def _dump(event: Json) -> bytes:
    """Google escapes what a client might take for the end of a line."""
    return re.sub(rb"\xc2\x85|\xe2\x80[\xa8\xa9]", lambda end: b"\\u%04x" % ord(end[0].decode()), dump(event))


# Fields and parts


@cache
def _underscored(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def _get(item: object, name: str) -> Any:
    fields = as_dict(item)
    return fields[name] if name in fields else fields.get(_underscored(name))


def _listed(value: object) -> list[Json]:
    return [value] if isinstance(value, dict) else objects(value)


def _parts(content: object) -> list[Json]:
    return _listed(as_dict(content).get("parts"))


def _all_of(parts: Iterable[Json], name: str) -> list[Json]:
    return [found for part in parts if isinstance(found := _get(part, name), dict)]


def _text(parts: Iterable[Json], separator: str = "") -> str:
    return separator.join(
        [text for part in parts if (text := as_text(part.get("text"))) and not part.get("thought")]
    )


def _word(value: object, by_number: tuple[str, ...]) -> str:
    if type(value) is int:
        return by_number[value - 1] if 0 < value <= len(by_number) else "OTHER" if value else ""
    return as_text(value).upper()


def _use(call: Json) -> ToolUse:
    cut = call.get("willContinue") is True
    return ToolUse(as_text(call.get("id")), as_text(call.get("name")), as_dict(call.get("args")), cut=cut)


class _Ids:
    """Makes an id for each call of a conversation, in their order."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def next(self, use: ToolUse) -> str:
        try:
            said = json.dumps([use.name, _plain(use.parameters)], sort_keys=True, default=str)
        except RecursionError:
            said = json.dumps(use.name)
        digest = hashlib.sha256(said.encode()).hexdigest()[:16]
        self._seen[digest] += 1
        return f"{_MADE_ID}{digest}-{self._seen[digest]}"


def _plain(value: Any) -> Any:
    """Clients drop nulls, and those built on protobuf make every number a float."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


# Requests: what they say, and their one spelling

_MODES = ("AUTO", "ANY", "NONE", "VALIDATED")
_TYPES = ("STRING", "NUMBER", "INTEGER", "BOOLEAN", "ARRAY", "OBJECT", "NULL")
_LIMITS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_WRAPPERS = ("output", "result", "error", "return_value", "content")
"""A result must be an object, so clients put any other value under one of these."""
_MEDIA = ("inlineData", "fileData", "codeExecutionResult", "toolResponse")
_MOST_SCHEMA_DEPTH = 50
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", "=")


class _Turn(NamedTuple):
    by_model: bool
    parts: list[Json]
    uses: tuple[ToolUse, ...]
    results: tuple[ToolResult, ...]


def _turns(body: Json, earlier: Earlier) -> list[_Turn]:
    """The model's contents in a row are one turn: the SDK keeps each chunk of a stream as a content."""
    turns, ids = [], _Ids()
    waiting: list[tuple[Json, ToolUse]] = []
    for by_model, contents in groupby(_listed(body.get("contents")), key=_is_by_model):
        listed = [_parts(content) for content in contents]
        for parts in [[part for each in listed for part in each]] if by_model else listed:
            calls = _all_of(parts, "functionCall")
            uses = tuple(_as_delivered(_use(call), ids, earlier) for call in calls)
            waiting = list(zip(calls, uses, strict=True)) or waiting
            results = tuple(_result(each, waiting) for each in _all_of(parts, "functionResponse"))
            turns.append(_Turn(by_model, parts, uses, results))
    return turns


def _is_by_model(content: Json) -> bool:
    return as_text(content.get("role")).lower() in ("model", "assistant")


def _as_delivered(use: ToolUse, ids: _Ids, earlier: Earlier) -> ToolUse:
    made = ids.next(use)
    return use if use.id and (earlier(use.id) or not earlier(made)) else replace(use, id=made)


def _result(response: Json, waiting: list[tuple[Json, ToolUse]]) -> ToolResult:
    """It takes its call out of `waiting`: the one with its id, else the first with its name."""
    use_id = as_text(response.get("id"))
    for field in ("id", "name"):
        at = next(
            (
                at
                for at, (call, _) in enumerate(waiting)
                if field in call and call[field] == response.get(field)
            ),
            None,
        )
        if at is not None:
            use_id = waiting.pop(at)[1].id
            break
    value = response.get("response")
    failed = bool(as_dict(value).get("error"))
    if isinstance(value, dict) and len(value) == 1 and (key := next(iter(value))) in _WRAPPERS:
        value = value[key]
    return ToolResult(
        use_id, value if isinstance(value, str) else dump_text(value), failed, bool(response.get("parts"))
    )


def _declarations(body: Json) -> list[Json]:
    return [
        each for tool in _listed(body.get("tools")) for each in _listed(_get(tool, "functionDeclarations"))
    ]


def _read_request(body: Json, earlier: Earlier) -> ModelRequest:
    calling, settings = (
        _get(_get(body, "toolConfig"), "functionCallingConfig"),
        _get(body, "generationConfig"),
    )
    mode = _word(_get(calling, "mode"), _MODES)
    allowed = [as_text(name) for name in as_list(_get(calling, "allowedFunctionNames"))]
    tools = tuple(
        ToolSpec(
            name,
            as_text(each.get("description")),
            _schema_of(each, "parameters", "parametersJsonSchema"),
            mode in ("ANY", "VALIDATED"),
        )
        for each in _declarations(body)
        if (name := as_text(each.get("name"))) and (name in allowed or not allowed)
    )
    unseen = (Message("system", has_media=True),) if _get(body, "cachedContent") else ()
    as_json = _get(settings, "responseMimeType") == "application/json"
    return ModelRequest(
        system=_text(_parts(_get(body, "systemInstruction")), "\n"),
        messages=unseen + tuple(map(_message, _turns(body, earlier))),
        tools=tools,
        tool_choice="required" if mode == "ANY" else "none" if mode == "NONE" else "auto",
        forced_tool=allowed[0] if mode == "ANY" and len(allowed) == 1 else None,
        output_schema=_schema_of(settings, "responseSchema", "responseJsonSchema") if as_json else None,
        server_tools=any(
            _underscored(key) != "function_declarations"
            for tool in _listed(body.get("tools"))
            for key in tool
            if tool[key] is not None
        ),
        max_tokens=as_count(_get(settings, "maxOutputTokens")) or None,
    )


def _message(turn: _Turn) -> Message:
    media = any(_all_of(turn.parts, name) for name in _MEDIA)
    text = _text(turn.parts, "" if turn.by_model else "\n")
    return Message("assistant" if turn.by_model else "user", text, turn.uses, turn.results, media)


def _schema_of(holder: object, openapi_name: str, json_name: str) -> Json:
    return as_dict(_get(holder, json_name)) or _json_schema(_get(holder, openapi_name))


def _json_schema(openapi: object, depth: int = 0) -> Json:
    """Google's own kind of schema, as JSON Schema."""
    if not isinstance(openapi, dict) or depth > _MOST_SCHEMA_DEPTH:
        return {}
    kept = ("description", "title", "enum", "required", "default", "format", "pattern", "minimum", "maximum")
    schema = {name: openapi[name] for name in kept if openapi.get(name) is not None}
    # These are 64-bit numbers, which protobuf's JSON writes as text.
    schema |= {
        name: int(text) for name in _LIMITS if re.fullmatch("[0-9]{1,18}", text := str(_get(openapi, name)))
    }
    if (word := _word(openapi.get("type"), _TYPES)) in _TYPES:
        schema["type"] = [word.lower(), "null"] if openapi.get("nullable") else word.lower()
    if word in ("INTEGER", "NUMBER"):
        schema.pop("enum", None)  # Its values are spelled as text, and the model answers with numbers.
    if "properties" in openapi:
        schema["properties"] = {
            name: _json_schema(each, depth + 1) for name, each in as_dict(openapi["properties"]).items()
        }
    if "items" in openapi:
        schema["items"] = _json_schema(openapi["items"], depth + 1)
    if choices := as_list(_get(openapi, "anyOf")):
        schema["anyOf"] = [_json_schema(each, depth + 1) for each in choices]
    return schema


def _normalise_part(part: Any) -> Any:
    """Bytes come in standard base64, and the Python SDK sends them back in the URL-safe kind."""
    if not isinstance(part, dict):
        return part
    result = without_defaults(part, {"thought": False})
    for name, value in result.items():
        if name in Gemini.opaque_keys and isinstance(value, str):
            result[name] = value.translate(_TO_STANDARD_BASE64)
        elif name in Gemini.media_keys and isinstance(as_dict(value).get("data"), str):
            result[name] = {**value, "data": value["data"].translate(_TO_STANDARD_BASE64)}
    return result


# What the API refuses. A server may put up with any rule, so no check relies on another

_ROLES = ("", "user", "model", "function", "tool", "assistant", "system")
"""Only the first three are documented. The others are in doubt."""
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
_VERSION = re.compile(r"gemini-(\d{1,2})(?!\d)")
_FIRST_TO_CHECK_SIGNATURES = 3
_UNEQUAL = (
    "Please ensure that the number of function response parts is equal to the number of function call "
    "parts of the function call turn."
)


def _check_fields(body: Json) -> Iterator[Refusal]:
    if not body.get("contents"):
        yield Refusal("no_messages", "* GenerateContentRequest.contents: contents is not specified")
    for number, content in enumerate(_listed(body.get("contents"))):
        if as_text(content.get("role")).lower() not in _ROLES:
            yield Refusal("unknown_role", "Please use a valid role: user, model.")
        if not content.get("parts"):
            yield Refusal(
                "empty_message",
                f"* GenerateContentRequest.contents[{number}].parts: contents.parts must not be empty.",
            )
        if any(all(value is None for value in part.values()) for part in _parts(content)):
            problem = "required oneof field 'data' must have one initialized field"
            yield Refusal("empty_part", f"* GenerateContentRequest.contents[{number}].parts.data: {problem}")
        if any(
            not isinstance(call.get("args"), dict | None) for call in _all_of(_parts(content), "functionCall")
        ):
            field = "contents[].parts.function_call.args"
            yield Refusal("wrong_type", f"Invalid value at '{field}'.", field=field)
        for response in _all_of(_parts(content), "functionResponse"):
            if not isinstance(response.get("response"), dict | None):
                yield Refusal(
                    "result_content",
                    f"Invalid value at 'contents[{number}].parts.function_response.response'.",
                )
            if not response.get("name"):
                field = "contents[].parts.function_response.name"
                yield Refusal(
                    "missing_field", f"* GenerateContentRequest.{field}: Name cannot be empty.", field=field
                )
    for name, count in Counter(as_text(each.get("name")) for each in _declarations(body)).items():
        if not _TOOL_NAME.fullmatch(name):
            yield Refusal(
                "tool_name",
                "Invalid function name. Must start with a letter or an underscore. Must be alphanumeric, "
                "underscores, dots, colons, or dashes, with a maximum length of 128.",
            )
        if count > 1:
            yield Refusal("duplicate_tool", f"Duplicate function declaration found: {name}")


def _check_pairs(turns: list[_Turn], *, cached: bool) -> Iterator[Refusal]:
    """A turn's calls are all answered in the next. `cached`: turns that can't be seen may come first."""
    if turns and turns[0].uses and not cached:
        yield Refusal(
            "call_out_of_turn",
            "Please ensure that function call turn comes immediately after a user turn or after a "
            "function response turn.",
        )
    for number, turn in enumerate(turns):
        asked = len(turns[number - 1].uses) if number else 0
        if turn.results and not asked and (number or not cached):
            yield Refusal(
                "unknown_result_id",
                "Please ensure that function response turn comes immediately after a function call turn.",
            )
        elif asked and asked != len(turn.results):
            yield Refusal("unanswered_call" if asked > len(turn.results) else "unknown_result_id", _UNEQUAL)


def _check_signatures(turns: list[_Turn], earlier: Earlier) -> Iterator[Refusal]:
    """Since the user last spoke, each step's first call has a signature, if the model gave it one."""
    for turn in reversed(turns):
        if not (turn.by_model or turn.results):
            return
        first = next((part for part in turn.parts if _get(part, "functionCall")), None)
        if not first or not turn.uses:
            continue
        parts = _parts_of(earlier(turn.uses[0].id))
        given = [_signature(part) for part in parts if part.get("functionCall") and _signature(part)]
        if given and not _signature(first):
            yield Refusal(
                "missing_signature",
                f"Function call `{turn.uses[0].name}` is missing a thought_signature in functionCall parts.",
            )
        elif _signature(first) in map(_encoded_again, given):
            yield Refusal("corrupted_signature", "Corrupted thought signature.")


def _signature(part: Json) -> str:
    """In one spelling for the same bytes."""
    return as_text(_get(part, "thoughtSignature")).translate(_TO_STANDARD_BASE64)


def _encoded_again(signature: str) -> str:
    """Other changes are let pass: there are placeholders, and a made id may stand for two replies' calls."""
    padded = signature + "=" * (-len(signature) % 4)
    return base64.b64encode(padded.encode(errors="replace")).decode().rstrip("=")


# Replies, whole or streamed. Of several candidates, the first is read

_REASONS = ("STOP", "MAX_TOKENS", "SAFETY", "RECITATION")
_REFUSED = re.compile("SAFETY|RECITATION|PROHIBITED|BLOCKLIST|SPII|LANGUAGE|MODEL_ARMOR")
_PATH_STEP = re.compile(r"\.([^.\[]+)|\['([^']*)'\]|\[([0-9]{1,6})\]")


def _first_candidate(response: object) -> Json:
    return next((each for each in objects(as_dict(response).get("candidates")) if not each.get("index")), {})


def _parts_of(reply: ModelReply | None) -> list[Json]:
    return _parts(_first_candidate(reply.native).get("content")) if reply else []


def _block_reason(response: Json) -> object:
    return as_dict(response.get("promptFeedback")).get("blockReason")


def _read_response(response: Json) -> ModelReply | None:
    candidate, blocked = _first_candidate(response), _block_reason(response)
    if not (candidate or blocked):
        return None
    parts = _parts(candidate.get("content"))
    uses = tuple(map(_use, _all_of(parts, "functionCall")))
    reason = _word(candidate.get("finishReason"), _REASONS) or _word(blocked, ())
    ending: Ending = "tools" if uses else "answer"
    if reason != "STOP":
        # Whatever else ends a reply, such as a call that the server could not parse, leaves it unfinished.
        ending = "refusal" if blocked or _REFUSED.search(reason) else "cut"
    usage = as_dict(response.get("usageMetadata"))
    return ModelReply(
        ending,
        _text(parts),
        uses,
        id=as_text(response.get("responseId")),
        model=as_text(response.get("modelVersion")),
        stop_reason=reason or None,
        input_tokens=as_count(usage.get("promptTokenCount")),
        cache_read_tokens=as_count(usage.get("cachedContentTokenCount")),
        output_tokens=as_count(usage.get("candidatesTokenCount")) + as_count(usage.get("thoughtsTokenCount")),
        thinking="".join([as_text(part.get("text")) for part in parts if part.get("thought")]),
        native=response,
    )


def _read_stream(events: Iterable[Event]) -> ModelReply | None:
    """Each event is a whole response that holds the next parts."""
    response: Json = {}
    candidate: Json = {}
    parts: list[Json] = []
    error = ""
    for event in events:
        if not event.data:
            continue
        payload = load_object(event.data)
        if payload is None or payload.get("error"):
            error = error_text(payload) or "an unreadable event"
            break
        response |= payload
        candidate |= _first_candidate(payload)
        for part in _parts(_first_candidate(payload).get("content")):
            _add_part(parts, part)
    if candidate:
        response["candidates"] = [{**candidate, "content": {"role": "model", "parts": _joined(parts)}}]
    reply = _read_response(response)
    return replace(reply or ModelReply("error"), ending="error", error=error) if error else reply


def _add_part(parts: list[Json], part: Json) -> None:
    """On request, Vertex sends a call's arguments in pieces, each with its JSON path."""
    call = part.get("functionCall")
    if not isinstance(call, dict):
        parts.append(part)
        return
    growing = as_dict(parts[-1].get("functionCall")) if parts else {}
    if growing.pop("willContinue", None) is not True:
        parts.append(part)
        growing = call
    elif call.get("willContinue"):
        growing["willContinue"] = True
    for piece in objects(call.pop("partialArgs", None)):
        steps = [
            key or quoted or int(index or 0)
            for key, quoted, index in _PATH_STEP.findall(as_text(piece.get("jsonPath")))
        ]
        value = next(
            (piece[name] for name in ("stringValue", "numberValue", "boolValue") if name in piece), None
        )
        growing["args"] = _with_value(growing.get("args"), steps[:_MOST_SCHEMA_DEPTH], value)


def _with_value(node: Any, steps: list[Any], value: object) -> Any:
    if not steps:
        return node + value if isinstance(node, str) and isinstance(value, str) else value
    if isinstance(step := steps[0], str):
        fields = as_dict(node)
        fields[step] = _with_value(fields.get(step), steps[1:], value)
        return fields
    items = as_list(node)
    items[step : step + 1] = [_with_value(items[step] if step < len(items) else None, steps[1:], value)]
    return items


def _joined(parts: list[Json]) -> list[Json]:
    """Text that came in pieces is one part. A signed part stays as it is."""

    def sort(part: Json) -> bool | None:
        return (
            bool(part.get("thought"))
            if isinstance(part.get("text"), str) and part.keys() <= {"text", "thought"}
            else None
        )

    result: list[Json] = []
    for thought, group in groupby(parts, key=sort):
        run = list(group)
        if thought is None:
            result += run
        elif text := "".join([part["text"] for part in run]):
            result.append({**run[0], "text": text})
    return result


# Replies, written whole or as chunks

_FINISH_REASONS: dict[Ending, str] = {
    "answer": "STOP",
    "tools": "STOP",
    "cut": "MAX_TOKENS",
    "refusal": "SAFETY",
}
_MOST_CANDIDATES = 8


def _response(reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
    """A call arrives whole or not at all, and a blocked candidate has no text. A blocked prompt has none."""
    whole = tuple(use for use in reply.tool_uses if not use.cut and use.raw is None)
    reason = _FINISH_REASONS[reply.ending] if whole or not reply.tool_uses else "MALFORMED_FUNCTION_CALL"
    candidate: Json = {"finishReason": reason}
    if reply.ending != "refusal" or whole:
        parts = _written_parts(replace(reply, tool_uses=whole), fresh, like.reply if like else None)
        candidate = {"content": {"role": "model", **({"parts": parts} if parts else {})}, **candidate}
    count = min(as_count(_get(_get(body, "generationConfig"), "candidateCount")), _MOST_CANDIDATES) or 1
    input_tokens = reply.input_tokens + reply.cached_tokens
    usage = {"promptTokenCount": input_tokens, "candidatesTokenCount": reply.output_tokens}
    if like and "thoughtsTokenCount" in as_dict(as_dict(like.reply.native).get("usageMetadata")):
        usage["thoughtsTokenCount"] = 0
    said: Json = {"candidates": [{**candidate, "index": index} for index in range(count)]}
    if reply.ending == "refusal" and not (reply.text or whole or _first_candidate(reply.native)):
        said = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
    return {
        **said,
        "usageMetadata": {**usage, "totalTokenCount": input_tokens + reply.output_tokens},
        "modelVersion": reply.model,
        "responseId": fresh(""),
    }


def _written_parts(reply: ModelReply, fresh: Fresh, usual: ModelReply | None) -> list[Json]:
    """Calls have ids, and the first a signature, where the recorded ones have."""
    native, shown = _parts_of(reply), _parts_of(usual)
    with_ids = any(call.get("id") for call in _all_of(shown, "functionCall"))
    calls: list[Json] = []
    for use in reply.tool_uses:
        use_id = use.id if use.id and not use.id.startswith(_MADE_ID) else fresh("") if with_ids else ""
        calls.append(
            {"functionCall": {"name": use.name, "args": use.parameters, **({"id": use_id} if use_id else {})}}
        )
    signatures = (part.get("thoughtSignature") for part in native if "functionCall" in part)
    if calls and (signature := next(signatures, None)):
        calls[0]["thoughtSignature"] = signature
    elif calls and any(part.get("thoughtSignature") for part in shown):
        calls[0]["thoughtSignature"] = base64.b64encode(fresh("").encode()).decode()
    thoughts = (
        [{"text": THOUGHT, "thought": True}]
        if not native and (calls or reply.text) and any(part.get("thought") for part in shown[:1])
        else []
    )
    text = (
        None if reply.text and reply.text == _text(native) else [{"text": reply.text}] if reply.text else []
    )
    return arrange(native or thoughts, text, calls, "text", ("functionCall",), _kind)


def _native_part(block: Block) -> Json:
    if block.kind == "call":
        return {"functionCall": {}}
    return {"text": block.text} if block.kind == "text" else {"text": block.text, "thought": True}


def _kind(part: Json) -> str:
    return (
        "functionCall"
        if "functionCall" in part
        else "text"
        if "text" in part and not part.get("thought")
        else ""
    )


def _chunks(whole: Json, like: Sample | None) -> Iterator[Json]:
    """Some models end with a chunk of empty text. Others put the finish reason on their last part."""
    candidate = whole["candidates"][0]
    sent = [[piece] for part in _parts(candidate.get("content")) for piece in _in_pieces(part)]
    recorded_last = _parts(_first_candidate(like.events[-1]).get("content")) if like and like.events else []
    if not sent or not any(part.get("text") or part.get("functionCall") for part in recorded_last):
        sent.append([{"text": ""}])
    for parts in sent:
        content = {"content": {"role": "model", "parts": parts}} if "content" in candidate else {}
        ending = {"finishReason": candidate["finishReason"]} if parts is sent[-1] else {}
        candidates = [{**content, **ending, "index": each["index"]} for each in whole["candidates"]]
        yield {**whole, "candidates": candidates}


def _in_pieces(part: Json) -> list[Json]:
    *first, last = pieces(as_text(part.get("text"))) or [""]
    unsigned = {name: value for name, value in part.items() if name != "thoughtSignature"}
    return [*({**unsigned, "text": piece} for piece in first), {**part, "text": last} if last else part]
