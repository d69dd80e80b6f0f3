"""Scripts from OpenTelemetry GenAI traces, in OTLP JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from replay.calls import Ending, Message, ModelReply, ToolResult, ToolUse
from replay.calls.results import as_text
from replay.replies.conversations import Heard, chosen
from replay.replies.script import Cue, Question, Unusable

KEYS = ("resourceSpans", "resource_spans", "batches", "resourceLogs")
"""A document in OTLP JSON has one of these. Tempo writes `batches`."""

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content")
_ENDINGS: dict[object, Ending] = {"length": "cut", "max_tokens": "cut", "content_filter": "refusal"}
_NUMBERED = re.compile(r"(\d+)\.(.+)")
_HOW_TO_CAPTURE = (
    "Capture it again with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY and "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental set, or with your instrumentation's own "
    "setting for content."
)


@dataclass(frozen=True, slots=True)
class _Span:
    trace: str
    id: str
    parent: str
    start: int
    attributes: dict[str, Any]

    def get(self, name: str) -> Any:
        return self.attributes.get(f"gen_ai.{name}")

    @property
    def is_model_call(self) -> bool:
        operation = self.get("operation.name")
        return operation in _MODEL_OPERATIONS if operation else bool(self.get("request.model") or self.spoke)

    @property
    def spoke(self) -> bool:
        said = ("gen_ai.output.messages", "gen_ai.completion.0.content", "gen_ai.completion.0.tool_calls.")
        return any(name.startswith(said) for name in self.attributes)


def from_trace(documents: list[dict[str, Any]], choice: str, file: str) -> list[Cue]:
    try:
        spans = sorted(_spans(documents), key=lambda span: span.start)
        ran = {
            (span.trace, span.get("tool.call.id")): span.get("tool.call.result")
            for span in spans
            if span.get("tool.call.result") is not None
        }
        heard = [_heard(span, number, ran) for number, span in enumerate(_model_calls(spans), 1)]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Unusable(f"is a damaged trace ({type(error).__name__}: {error}). Export it again.") from None
    return chosen(heard, choice, file)


def _model_calls(spans: list[_Span]) -> list[_Span]:
    """One call may have several spans: an SDK's own with no content, and a framework's around them."""
    calls = [span for span in spans if span.is_model_call]
    if not calls:
        raise Unusable(
            "is an OpenTelemetry trace with no span of a call to a model (gen_ai.operation.name is chat). "
            "Export the whole trace, from a program whose model client has GenAI instrumentation."
        )
    spoken = [span for span in calls if span.spoke]
    if not spoken:
        raise Unusable(f"is an OpenTelemetry trace with no message content. {_HOW_TO_CAPTURE}")
    parents = {(span.trace, span.id): span.parent for span in spans if span.id}
    around: set[tuple[str, str]] = set()
    for span in spoken:
        key = span.trace, span.parent
        while key in parents and key not in around:
            around.add(key)
            key = span.trace, parents[key]
    return [span for span in spoken if (span.trace, span.id) not in around]


def _spans(documents: list[dict[str, Any]]) -> Iterator[_Span]:
    """Each once. Content may be on the span, on one of its events, or in a log record that names it."""
    spans: dict[object, _Span] = {}
    for raw in _nested(documents, ("scopeSpans", "scope_spans", "instrumentationLibrarySpans"), "spans"):
        attributes = {k: v for part in (*raw.get("events", ()), raw) for k, v in _attributes(part).items()}
        span = _Span(
            str(raw.get("traceId") or raw.get("trace_id") or ""),
            str(raw.get("spanId") or raw.get("span_id") or ""),
            str(raw.get("parentSpanId") or raw.get("parent_span_id") or ""),
            int(raw.get("startTimeUnixNano") or raw.get("start_time_unix_nano") or 0),
            attributes,
        )
        spans[(span.trace, span.id) if span.id else len(spans)] = span
    for record in _nested(documents, ("scopeLogs",), "logRecords"):
        if owner := spans.get((record.get("traceId"), record.get("spanId"))):
            owner.attributes.update(_attributes(record))
    yield from spans.values()


def _nested(documents: list[dict[str, Any]], scopes: tuple[str, ...], items: str) -> Iterator[dict[str, Any]]:
    for resource in (each for document in documents for key in KEYS for each in document.get(key) or ()):
        for scope in (each for key in scopes for each in resource.get(key) or ()):
            yield from scope.get(items) or ()


def _attributes(holder: dict[str, Any], key: str = "attributes") -> dict[str, Any]:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in holder.get(key) or ()}


def _value(typed: dict[str, Any]) -> Any:
    kind = next(iter(typed), "")
    value: Any = typed.get(kind)
    if kind.startswith("array"):
        return [_value(item) for item in value.get("values") or ()]
    if kind.startswith("kvlist"):
        return _attributes(value, "values")
    return int(value) if kind.startswith("int") else value


def _heard(span: _Span, number: int, ran: dict[tuple[str, Any], Any]) -> Heard:
    said = (_structured(span, "output.messages") or _flattened(span, "completion") or [{}])[0]
    message = _message(said)
    reason = said.get("finish_reason") or (span.get("response.finish_reasons") or [None])[0]
    reply = ModelReply(
        _ENDINGS.get(reason) or ("tools" if message.tool_uses else "answer"), message.text, message.tool_uses
    )
    messages = [*map(_message, _structured(span, "input.messages") or _flattened(span, "prompt"))]
    results = {
        at: ToolResult(use.id, as_text(ran[span.trace, use.id]))
        for at, use in enumerate(reply.tool_uses)
        if (span.trace, use.id) in ran
    }
    tools = [tool.get("function", tool) for tool in _structured(span, "tool.definitions")]
    offered: dict[str, Any] | None = {tool.get("name"): {} for tool in tools} or None
    cue = Cue(f"reply {number}", reply, results, Question.of("", messages) if messages else None, offered)
    return Heard(cue, messages, str(span.get("conversation.id") or ""), span.trace)


def _structured(span: _Span, name: str) -> list[Any]:
    value = span.get(name) or []
    try:
        items = json.loads(value) if isinstance(value, str) else value
        return [json.loads(item) if isinstance(item, str) else item for item in items]
    except ValueError:
        raise Unusable(
            f"is a trace whose gen_ai.{name} is cut short, or is not JSON. Capture it again without a limit "
            "on the length of attributes (OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT)."
        ) from None


def _flattened(span: _Span, name: str) -> list[dict[str, Any]]:
    """The older form, `gen_ai.prompt.0.content`, as the newer one spells it."""
    messages = []
    for fields in _numbered(span.attributes, f"gen_ai.{name}."):
        content, answers = fields.get("content"), fields.get("tool_call_id")
        parts = [
            {"type": "tool_call_response", "id": answers, "response": content}
            if answers
            else {"type": "text", "content": content}
        ]
        parts += [{**call, "type": "tool_call"} for call in _numbered(fields, "tool_calls.")]
        messages.append({**fields, "parts": parts})
    return messages


def _numbered(flat: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    items: dict[int, dict[str, Any]] = {}
    for key, value in flat.items():
        if key.startswith(prefix) and (found := _NUMBERED.fullmatch(key, len(prefix))):
            items.setdefault(int(found[1]), {})[found[2].removeprefix("function.")] = value
    return [items[number] for number in sorted(items)]


def _message(message: dict[str, Any]) -> Message:
    parts: dict[str, list[dict[str, Any]]] = {}
    for part in message.get("parts") or ():
        parts.setdefault(part.get("type"), []).append(part)
    role = message.get("role")
    return Message(
        role if role in ("assistant", "system") else "user",
        "".join(as_text(part.get("content") or "") for part in parts.get("text", ())),
        tuple(map(_use, parts.get("tool_call", ()))),
        tuple(
            ToolResult(str(part.get("id") or ""), as_text(part.get("response", part.get("result"))))
            for part in parts.get("tool_call_response", ())
        ),
    )


def _use(part: dict[str, Any]) -> ToolUse:
    id, name, given = str(part.get("id") or ""), str(part["name"]), part.get("arguments") or {}
    try:
        arguments = json.loads(given) if isinstance(given, str) else given
    except ValueError:
        arguments = None
    return (
        ToolUse(id, name, arguments) if isinstance(arguments, dict) else ToolUse(id, name, {}, as_text(given))
    )
