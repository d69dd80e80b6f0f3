"""Amazon Bedrock: its Converse API, and Anthropic's Messages through InvokeModel.

The model, and whether the reply is a stream, are in the path. A stream comes in AWS's binary frames. In
Converse a block is an object with one key, which says what it is, and here an event's payload is one too.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar, Literal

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
from replay.http.events import AWS_FRAMES, Event, is_damaged, read_frames, write_frame
from replay.wire.dialect import THOUGHT, Block, Dialect, Earlier, EventRole, Framing, Fresh, Role
from replay.wire.envelope import Sample, arrange
from replay.wire.messages import Messages, thinking_in
from replay.wire.messages_rules import THINKING_WHILE_FORCED, too_many_marks
from replay.wire.payloads import (
    Json,
    arguments_text,
    as_count,
    as_dict,
    as_list,
    as_text,
    dump,
    dump_text,
    json_reply,
    kind,
    load_object,
    objects,
    pieces,
    read_use,
    without_defaults,
)

_EXCEPTIONS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    413: "ValidationException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}

# What both APIs share


def _read_events(body: bytes) -> Iterator[Event]:
    """An exception, or damage that botocore would raise for, is an event named `error`."""
    for frame in read_frames(body):
        if is_damaged(frame):
            yield _error_event("a frame of the stream fails its checksum", frame)
        elif frame.name.endswith(("Exception", "Error")):
            yield _error_event(as_text(as_dict(load_object(frame.data)).get("message")) or frame.name, frame)
        else:
            yield frame


def _error_event(message: str, frame: Event) -> Event:
    return Event("error", dump({"type": "error", "error": {"message": message}}), frame.raw)


def _frame(name: str, data: bytes, message_type: str = "event") -> bytes:
    return write_frame(
        data,
        {f":{message_type}-type": name, ":content-type": "application/json", ":message-type": message_type},
    )


class _Bedrock(Dialect):
    overloaded_status = 503
    was_plain_http = True
    billing_status = 400
    too_long_text = "Input is too long for requested model."

    @staticmethod
    def counted(tokens: int) -> Json:
        return {"inputTokens": tokens}

    def write_error(self, status: int, message: str, *, retry_after_s: float | None = None) -> HttpReply:
        name = _EXCEPTIONS.get(status, "InternalServerException")
        if status == 401:  # AWS answers unknown credentials so.
            status, name = 403, "UnrecognizedClientException"
        headers = [("x-amzn-errortype", name)]
        if retry_after_s is not None:
            headers.append(("x-amz-retry-after", str(round(retry_after_s * 1000))))
        return json_reply(status, self._error(status, message), tuple(headers))

    def write_refusal(self, refusal: Refusal) -> HttpReply:
        if refusal.rule == "billing":
            over = self._error(refusal.status, "Your request exceeds the service quota for your account.")
            return json_reply(refusal.status, over, (("x-amzn-errortype", "ServiceQuotaExceededException"),))
        return self.write_error(refusal.status, refusal.message)

    def _error(self, status: int, message: str) -> Json:
        return {"message": message}

    def stream_error_event(self) -> bytes:
        payload = dump(self._error(503, "Bedrock is unable to process your request."))
        return _frame("serviceUnavailableException", payload, "exception")

    def ping_event(self) -> bytes:
        return b""


# Claude through InvokeModel


def _read_chunks(body: bytes) -> Iterator[Event]:
    """Each chunk holds one of Anthropic's own events, in base64."""
    for event in _read_events(body):
        if event.name != "chunk":
            yield event
            continue
        try:
            data = base64.b64decode(as_text(as_dict(load_object(event.data)).get("bytes")))
        except ValueError:
            data = b""
        payload = load_object(data)
        yield (
            _error_event("an unreadable chunk", event)
            if payload is None
            else Event(kind(payload), data, event.raw)
        )


def _chunk(data: bytes) -> bytes:
    return _frame("chunk", b'{"bytes":"%b"}' % base64.b64encode(data))


_CHUNKS = Framing((("content-type", AWS_FRAMES),), _read_chunks, lambda _: _chunk(b'{"type": "'))


class InvokedMessages(_Bedrock, Messages):
    name = "bedrock-anthropic"
    route = re.compile(r"/model/(?P<model>(?=arn:|[^/]*claude).+)/invoke(?P<stream>-with-response-stream)?$")
    counting_route = None

    @classmethod
    def at(cls, path: re.Match[str], query: str) -> Dialect:
        return cls(path["model"], bool(path["stream"]), _CHUNKS)

    def fits(self, has: Callable[[str], bool]) -> bool:
        """Other makers' models, and Claude's older text completions, are invoked here too."""
        return has("anthropic_version") and has("messages")

    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]:
        return [_chunk(dump(event)) for event in events]


# Converse

_AT_THE_WINDOW = "model_context_window_exceeded"
_DELTA = ("contentBlockDelta", "delta")
_FRAMES = Framing(
    (("content-type", AWS_FRAMES),), _read_events, lambda name: _frame(name or "messageStart", b'{"role": "')
)


class Converse(_Bedrock):
    name = "bedrock-converse"
    route = re.compile(r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$")
    signs = ("messages", "promptVariables")
    counting_route = re.compile(r"/model/.+/count-tokens$")
    history_key = "messages"
    prompt_keys = ("system", "toolConfig", "outputConfig", "promptVariables")
    opaque_keys = ("toolUseId", "signature", "redactedContent")
    media_keys = ("bytes",)
    own_fields = frozenset(("output", "stopReason", "role", "start", "delta"))
    strict_names = True
    rare_reasons: ClassVar[Mapping[str, str]] = {"window": _AT_THE_WINDOW}
    layouts = frozenset(("split_text", "text_last", "sealed_thinking"))
    piece_paths = ((*_DELTA, "text"), (*_DELTA, "toolUse", "input"), (*_DELTA, "reasoningContent", "text"))

    @classmethod
    def at(cls, path: re.Match[str], query: str) -> Dialect:
        return cls(path["model"], bool(path["stream"]), _FRAMES)

    def _read_request(self, body: Json, earlier: Earlier) -> ModelRequest:
        return _read_request(body)

    def normalise_settings(self, body: Json) -> Json:
        return without_defaults(
            body, {"system": [], "inferenceConfig": {}, "additionalModelRequestFields": {}}
        )

    def normalise_item(self, item: Any) -> Any:
        if not isinstance(item, dict) or not isinstance(item.get("content"), list):
            return item
        return {**item, "content": [_normalise_block(block) for block in item["content"]]}

    def refusals(self, body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
        yield from _check_fields(body)
        yield from _check_order(body, earlier)
        yield from _check_settings(body)

    def read_reply(self, reply: HttpReply, sent: Callable[[], Json] = dict) -> ModelReply:
        return replace(super().read_reply(reply), model=self.model)

    def thinking(self, body: Json) -> Literal["unasked", "optional", "required"]:
        return _thinking(body)

    def has_thinking(self, reply: ModelReply | None) -> bool:
        return any(map(_seal, _blocks_of(reply)))

    def _native(self, blocks: Sequence[Block], fresh: Fresh) -> Json:
        return _holding([_native_block(block, fresh) for block in blocks])

    def _laid_out(self, reply: ModelReply, body: Json, like: Sample, fresh: Fresh) -> ModelReply:
        opening = next(iter(_blocks_of(like.reply)), {})
        alike = "reasoningContent" in opening and like.agrees(body, "additionalModelRequestFields")
        thought = {"text": THOUGHT, **({"signature": fresh("sig")} if _seal(opening) else {})}
        return (
            replace(reply, native=_holding([{"reasoningContent": {"reasoningText": thought}}]))
            if alike
            else reply
        )

    def _read_message(self, message: Json) -> ModelReply | None:
        return _read_response(message)

    def _read_stream(self, events: Iterable[Event]) -> ModelReply | None:
        return _read_stream(events)

    def _message(self, reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
        return _response(reply, body, fresh)

    def _events(self, message: Json, reply: ModelReply, body: Json, like: Sample | None) -> Iterable[Json]:
        return _events(message, reply)

    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]:
        return [_frame(name, dump(payload)) for event in events for name, payload in event.items()]

    def _payload(self, event: Event) -> Json | None:
        return {event.name: load_object(event.data) or {}}

    def _event_kind(self, payload: Json) -> tuple[object, ...]:
        return tuple(payload)

    def _event_role(self, payload: Json) -> EventRole:
        if payload.keys() & {"messageStop", "metadata", "error"}:
            return "stop"
        delta = as_dict(as_dict(payload.get("contentBlockDelta")).get("delta"))
        thought, arguments = as_dict(delta.get("reasoningContent")), as_dict(delta.get("toolUse"))
        return "delta" if delta.get("text") or thought.get("text") or arguments.get("input") else "other"


def _kind(block: Json) -> str:
    if kind(as_dict(block.get("toolUse"))) == "server_tool_use":
        return "server_tool_use"
    return "text" if "citationsContent" in block else next(iter(block), "")


def _all_of(blocks: Iterable[Json], name: str) -> list[Json]:
    return [as_dict(block[name]) for block in blocks if _kind(block) == name]


def _text(blocks: Iterable[Json], separator: str = "") -> str:
    texts: list[object] = []
    for block in blocks:
        guarded = as_dict(as_dict(block.get("guardContent")).get("text"))
        cited = objects(as_dict(block.get("citationsContent")).get("content"))
        texts += [each.get("text") for each in (block, guarded, *cited)]
    return separator.join([text for text in texts if isinstance(text, str)])


def _use(call: Json, *, interrupted: bool = False) -> ToolUse:
    return read_use(
        as_text(call.get("toolUseId")), as_text(call.get("name")), call.get("input"), interrupted=interrupted
    )


def _seal(block: Json) -> str:
    """What a model's reasoning is signed with; empty for any other block."""
    reasoning = as_dict(block.get("reasoningContent"))
    return as_text(
        as_dict(reasoning.get("reasoningText")).get("signature") or reasoning.get("redactedContent")
    )


def _thinking(body: Json) -> Literal["unasked", "optional", "required"]:
    return thinking_in(as_dict(body.get("additionalModelRequestFields")))


# Requests: what they say, and their one spelling

_ROLES: dict[str, Role] = {"assistant": "assistant", "system": "system"}
_WITHOUT_MEDIA = ("text", "json", "toolUse", "toolResult", "reasoningContent", "cachePoint", "guardContent")


def _specs(body: Json) -> list[Json]:
    return _all_of(objects(as_dict(body.get("toolConfig")).get("tools")), "toolSpec")


def _read_request(body: Json) -> ModelRequest:
    config = as_dict(body.get("toolConfig"))
    choice = as_dict(config.get("toolChoice"))
    output = as_dict(as_dict(body.get("outputConfig")).get("textFormat"))
    schema = as_dict(as_dict(output.get("structure")).get("jsonSchema")).get("schema")
    unseen = (Message("system", has_media=True),) if "promptVariables" in body else ()
    return ModelRequest(
        system=_text(objects(body.get("system")), "\n"),
        messages=unseen + tuple(map(_read_turn, objects(body.get("messages")))),
        tools=tuple(
            ToolSpec(
                name,
                as_text(spec.get("description")),
                as_dict(as_dict(spec.get("inputSchema")).get("json")),
                spec.get("strict") is True,
            )
            for spec in _specs(body)
            if (name := as_text(spec.get("name")))
        ),
        tool_choice="required" if choice.keys() & {"any", "tool"} else "auto",
        forced_tool=as_text(as_dict(choice.get("tool")).get("name")) or None,
        output_schema=load_object(as_text(schema)) or {} if output else None,
        server_tools=any("systemTool" in tool for tool in objects(config.get("tools"))),
        max_tokens=as_count(as_dict(body.get("inferenceConfig")).get("maxTokens")) or None,
    )


def _read_turn(message: Json) -> Message:
    role, blocks = _ROLES.get(as_text(message.get("role")), "user"), objects(message.get("content"))
    uses, results = (
        tuple(map(_use, _all_of(blocks, "toolUse"))),
        tuple(map(_result, _all_of(blocks, "toolResult"))),
    )
    if role == "assistant":  # A result there is that of a tool which the provider ran.
        return Message(role, _text(blocks), uses, (), _has_media(blocks))
    return Message(role, _text(blocks, "\n"), uses, results, _has_media(blocks))


def _result(result: Json) -> ToolResult:
    blocks = objects(result.get("content"))
    text = _text([{"text": dump_text(block["json"])} if "json" in block else block for block in blocks], "\n")
    return ToolResult(
        as_text(result.get("toolUseId")), text, result.get("status") == "error", _has_media(blocks)
    )


def _has_media(blocks: list[Json]) -> bool:
    return any(_kind(block) not in _WITHOUT_MEDIA for block in blocks)


def _normalise_block(block: Any) -> Any:
    for name, defaults in (("toolUse", {"type": "tool_use"}), ("toolResult", {"status": "success"})):
        if isinstance(block, dict) and isinstance(block.get(name), dict):
            return {**block, name: without_defaults(block[name], defaults)}
    return block


# What Converse refuses. A server may put up with any rule, so no check relies on another

_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def _check_fields(body: Json) -> Iterator[Refusal]:
    messages = objects(body.get("messages"))
    if not messages and "promptVariables" not in body:
        yield Refusal("no_messages", "A conversation must start with a user message.")
    names = [as_text(spec.get("name")) for spec in _specs(body)]
    if not all(map(_TOOL_NAME.fullmatch, names)):
        yield Refusal(
            "tool_name",
            f"toolSpec.name: Member must satisfy regular expression pattern: {_TOOL_NAME.pattern}",
        )
    if len(set(names)) < len(names):
        yield Refusal("duplicate_tool", "A tool is defined twice at toolConfig.tools.")
    for number, message in enumerate(messages):
        path, blocks, role = f"messages.{number}", objects(message.get("content")), message.get("role")
        if role not in ("user", "assistant", "system"):
            yield Refusal(
                "unknown_role", f"{path}.role: Member must satisfy enum value set: [user, assistant]"
            )
        may_be_empty = role == "assistant" and message is messages[-1]
        if not blocks and not may_be_empty:
            yield Refusal("empty_message", f"The content field in the Message object at {path} is empty.")
        blank = [not block["text"].strip() for block in blocks if isinstance(block.get("text"), str)]
        # A model itself may put a blank block beside its words.
        if any(blank) and (role != "assistant" or all(blank)) and not may_be_empty:
            yield Refusal("blank_text", f"The text field in a ContentBlock object at {path} is blank.")
        results = _all_of(blocks, "toolResult")
        if (
            (results or _all_of(blocks, "toolUse"))
            and not body.get("toolConfig")
            and "promptVariables" not in body
        ):
            yield Refusal(
                "missing_tool_config",
                "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
            )
        for result in results:
            yield from _check_result(result, f"{path}.content.toolResult")


def _check_settings(body: Json) -> Iterator[Refusal]:
    config = as_dict(body.get("toolConfig"))
    blocks = [block for message in objects(body.get("messages")) for block in objects(message.get("content"))]
    marked = (*objects(body.get("system")), *objects(config.get("tools")), *blocks)
    yield from too_many_marks(sum("cachePoint" in block for block in marked))
    if _thinking(body) == "required" and as_dict(config.get("toolChoice")).keys() & {"any", "tool"}:
        yield THINKING_WHILE_FORCED
    if any(not isinstance(call.get("input"), dict) for call in _all_of(blocks, "toolUse")):
        yield Refusal(
            "wrong_type",
            "The format of the value at toolUse.input is invalid. Provide a json object.",
            field="toolUse.input",
        )


def _check_result(result: Json, path: str) -> Iterator[Refusal]:
    content = result.get("content")
    if not isinstance(content, list) or any(
        not isinstance(as_dict(block).get("json", {}), dict) for block in content
    ):
        yield Refusal(
            "result_content",
            f"The format of the value at {path}.content is invalid. Provide a json object.",
        )
    if result.get("status") == "error" and all(block == {"text": ""} for block in as_list(content)):
        yield Refusal(
            "empty_error_result", f"The content field at {path} cannot be empty when status value is error."
        )


def _check_order(body: Json, earlier: Earlier) -> Iterator[Refusal]:
    """Each use is answered once, in the next turn. Messages in a row with one role count as one turn."""
    asked: list[str] = []
    latest: list[Json] = []
    spoken = [message for message in objects(body.get("messages")) if message.get("role") != "system"]
    for by_model, messages in groupby(spoken, key=lambda message: message.get("role") == "assistant"):
        blocks = [block for message in messages for block in objects(message.get("content"))]
        if by_model:
            asked, latest = [_use(call).id for call in _all_of(blocks, "toolUse")], blocks
            if len(set(asked)) < len(asked):
                yield Refusal("duplicate_call_id", "The toolUse blocks of a message contain duplicate Ids.")
            continue
        answered = [as_text(result.get("toolUseId")) for result in _all_of(blocks, "toolResult")]
        if waiting := sorted(set(asked) - set(answered)):
            yield Refusal(
                "unanswered_call", f"Expected toolResult blocks for the following Ids: {', '.join(waiting)}"
            )
        if len(set(answered)) < len(answered):
            yield Refusal("duplicate_result", "The toolResult blocks of a message contain duplicate Ids.")
        if set(answered) - set(asked):
            yield Refusal(
                "unknown_result_id",
                "The number of toolResult blocks exceeds the number of toolUse blocks of previous turn.",
            )
    sent = set(filter(None, map(_seal, latest)))
    if (
        asked
        and (sent or _thinking(body) == "required")
        and not sent.issuperset(filter(None, map(_seal, _blocks_of(earlier(asked[-1])))))
    ):
        yield Refusal(
            "edited_thinking",
            "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified.",
        )


# Replies, whole or streamed

_ENDINGS: dict[str | None, Ending] = {
    None: "cut",
    "max_tokens": "cut",
    _AT_THE_WINDOW: "cut",
    "malformed_model_output": "cut",
    "malformed_tool_use": "cut",
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
}
_STOP_REASONS: dict[Ending, str] = {
    "answer": "end_turn",
    "tools": "tool_use",
    "cut": "max_tokens",
    "refusal": "content_filtered",
}


def _said(response: object) -> Json:
    return as_dict(as_dict(as_dict(response).get("output")).get("message"))


def _blocks_of(reply: ModelReply | None) -> list[Json]:
    return objects(_said(reply.native).get("content")) if reply else []


def _read_response(response: Json, uses: list[ToolUse] | None = None) -> ModelReply | None:
    if not isinstance(_said(response).get("content"), list):
        return None
    blocks, reason = objects(_said(response)["content"]), as_text(response.get("stopReason")) or None
    if uses is None:
        uses = [_use(call) for call in _all_of(blocks, "toolUse")]
        if uses and _kind(blocks[-1]) == "toolUse" and reason and _ENDINGS.get(reason) == "cut":
            # The API closes the cut JSON itself, so the stop reason is the only sign.
            uses[-1] = replace(uses[-1], cut=True)
    usage = as_dict(response.get("usage"))
    return ModelReply(
        _ENDINGS.get(reason, "tools" if uses else "answer"),
        _text(blocks),
        tuple(uses),
        stop_reason=reason,
        input_tokens=as_count(usage.get("inputTokens")),
        output_tokens=as_count(usage.get("outputTokens")),
        cache_read_tokens=as_count(usage.get("cacheReadInputTokens")),
        cache_write_tokens=as_count(usage.get("cacheWriteInputTokens")),
        cached_tokens=as_count(usage.get("cacheReadInputTokens"))
        + as_count(usage.get("cacheWriteInputTokens")),
        thinking="\n".join(
            filter(
                None,
                (_text([as_dict(each.get("reasoningText"))]) for each in _all_of(blocks, "reasoningContent")),
            )
        ),
        native=response,
    )


class _Block:
    """A content block while its deltas arrive. Only a tool's block has an event that starts it."""

    def __init__(self) -> None:
        self.start: Json = {}
        self.deltas: list[Json] = []
        self.closed = False

    def joined(self, name: str, field: str) -> str:
        return "".join([as_text(as_dict(delta.get(name)).get(field)) for delta in self.deltas])

    def whole(self, *, interrupted: bool) -> tuple[Json, ToolUse | None]:
        if isinstance(call := self.start.get("toolUse"), dict):
            use = _use({**call, "input": self.joined("toolUse", "input")}, interrupted=interrupted)
            block = {"toolUse": {**call, "input": use.parameters}}
            return block, use if _kind(block) == "toolUse" else None
        if isinstance(result := self.start.get("toolResult"), dict):
            content = [each for delta in self.deltas for each in as_list(delta.get("toolResult"))]
            return {"toolResult": {**result, "content": content}}, None
        if sealed := self.joined("reasoningContent", "redactedContent"):
            return {"reasoningContent": {"redactedContent": sealed}}, None
        if any("reasoningContent" in delta for delta in self.deltas):
            thought = {field: self.joined("reasoningContent", field) for field in ("text", "signature")}
            return {"reasoningContent": {"reasoningText": without_defaults(thought, {"signature": ""})}}, None
        text = _text(self.deltas)
        return {"text": text} if text else self.start, None


def _read_stream(events: Iterable[Event]) -> ModelReply | None:
    response: Json = {}
    blocks: dict[int, _Block] = {}
    begun, error = False, ""
    for event in events:
        payload = load_object(event.data)
        if payload is None or event.name == "error":
            error = (
                as_text(as_dict(as_dict(payload).get("error")).get("message"))
                or f"an unreadable {event.name} event"
            )
            break
        begun = True
        if event.name in ("messageStop", "metadata"):
            response |= {name: value for name, value in payload.items() if name != "p"}  # That is padding.
        elif event.name.startswith("contentBlock"):
            block = blocks.setdefault(as_count(payload.get("contentBlockIndex")), _Block())
            block.start = as_dict(payload.get("start")) or block.start
            block.deltas.append(as_dict(payload.get("delta")))
            block.closed = event.name == "contentBlockStop"
    reason, last = as_text(response.get("stopReason")), max(blocks, default=0)
    wholes = [
        block.whole(interrupted=at == last and _ENDINGS.get(reason) == "cut" if reason else not block.closed)
        for at, block in blocks.items()
    ]
    response["output"] = {
        "message": {"role": "assistant", "content": [block for block, _ in wholes if block]}
    }
    reply = _read_response(response, [use for _, use in wholes if use]) if begun else None
    return replace(reply or ModelReply("error"), ending="error", error=error) if error else reply


def _holding(blocks: list[Json]) -> Json:
    return {"output": {"message": {"content": blocks}}}


def _native_block(block: Block, fresh: Fresh) -> Json:
    if block.kind == "thought":
        return {"reasoningContent": {"reasoningText": {"text": block.text, "signature": fresh("sig")}}}
    if block.kind == "sealed":
        return {"reasoningContent": {"redactedContent": base64.b64encode(fresh("enc").encode()).decode()}}
    return {"text": block.text} if block.kind == "text" else {"toolUse": {}}


def _response(reply: ModelReply, body: Json, fresh: Fresh) -> Json:
    native = _blocks_of(reply)
    recorded = {_use(call).id: call for call in _all_of(native, "toolUse")}
    uses = [
        {
            "toolUse": {
                **recorded.get(use.id, {}),
                "toolUseId": use.id or fresh("tooluse_"),
                "name": use.name,
                "input": use.parameters,
            }
        }
        for use in reply.tool_uses
    ]
    text = (
        None if reply.text and reply.text == _text(native) else [{"text": reply.text}] if reply.text else []
    )
    reason = _STOP_REASONS[reply.ending]
    if reply.ending == "refusal" and body.get("guardrailConfig"):
        reason = "guardrail_intervened"
    elif reply.ending == "cut" and reply.stop_reason == _AT_THE_WINDOW:
        reason = _AT_THE_WINDOW
    return {
        "output": {
            "message": {
                "role": "assistant",
                "content": arrange(native, text, uses, "text", ("toolUse",), _kind),
            }
        },
        "stopReason": reason,
        "usage": {
            "inputTokens": reply.input_tokens,
            "outputTokens": reply.output_tokens,
            "totalTokens": reply.input_tokens + reply.cached_tokens + reply.output_tokens,
            "cacheReadInputTokens": reply.cached_tokens,
            "cacheWriteInputTokens": 0,
        },
        "metrics": {"latencyMs": 0},
    }


def _events(whole: Json, reply: ModelReply) -> Iterator[Json]:
    yield {"messageStart": {"role": "assistant"}}
    uses = iter(reply.tool_uses)
    for index, block in enumerate(_said(whole)["content"]):
        place = {"contentBlockIndex": index}
        start, deltas = _split(block, next(uses) if _kind(block) == "toolUse" else None)
        if start:
            yield {"contentBlockStart": {**place, "start": start}}
        for delta in deltas:
            yield {"contentBlockDelta": {**place, "delta": delta}}
        yield {"contentBlockStop": place}
    yield {"messageStop": {"stopReason": whole["stopReason"]}}
    yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}


def _split(block: Json, use: ToolUse | None) -> tuple[Json, list[Json]]:
    """What starts a block, if anything does, and the deltas that fill it."""
    if call := dict(as_dict(block.get("toolUse"))):
        given = call.pop("input", {})
        arguments = arguments_text(use) if use else dump_text(given)
        return {"toolUse": call}, [{"toolUse": {"input": piece}} for piece in pieces(arguments)]
    if result := dict(as_dict(block.get("toolResult"))):
        content = result.pop("content", [])
        return {"toolResult": result}, [{"toolResult": content}]
    if reasoning := as_dict(block.get("reasoningContent")):
        thought = as_dict(reasoning.get("reasoningText"))
        parts = (
            [{"text": piece} for piece in pieces(as_text(thought.get("text")))] if thought else [reasoning]
        )
        parts += [{"signature": thought["signature"]}] if thought.get("signature") else []
        return {}, [{"reasoningContent": part} for part in parts]
    return {}, [{"text": piece} for piece in pieces(_text([block]))]
