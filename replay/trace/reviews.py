"""Holds each answer of a run against what the model had been given by then."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from replay.calls import ModelRequest
from replay.calls.results import as_json, as_text, error_text, parse_text
from replay.grounding.evidence import Evidence
from replay.grounding.figures import Number, claims
from replay.grounding.moments import Moment
from replay.grounding.support import sentence_span, unsupported
from replay.trace.events import Event, ModelCall, ToolCall, Turn
from replay.trace.history import History
from replay.trace.traffic import exchanges

_NO_HIDDEN_RESULT = frozenset(
    f"{name}_call"
    for name in ("function", "custom_tool", "shell", "local_shell", "apply_patch", "tool_search")
)
"""The agent runs these and sends the result, or they only find tools."""
_SEALED_KEYS = frozenset({"encrypted_content", "encrypted_stdout", "file_id"})


@dataclass(frozen=True, slots=True)
class Review:
    """Of one answer."""

    ungrounded: tuple[str, ...] = ()
    unseen: str = ""
    """What the model saw and the trace can't show, in words."""
    skipped: str = ""
    """Why the answer was not judged."""
    sentence: str = ""
    """The words around the first ungrounded figure."""


def reviews(trace: History, *, only_real: bool) -> list[Review]:
    events = trace.events
    starts = [place for place, event in enumerate(events) if isinstance(event, Turn)]
    reader = _Reader(trace)
    found = []
    for start, end in zip(starts or [0], [*starts[1:], len(events)], strict=True):
        turn = events[start] if starts else None
        answer = _shown(turn) if isinstance(turn, Turn) else trace.answer
        calls = [event for event in events[start:end] if isinstance(event, ModelCall)]
        if not answer or answer.isspace():
            found.append(Review(skipped="there is no answer"))
        elif not calls or calls[-1].reply.ending == "error":
            found.append(Review(skipped="the answer is not the model's"))
        elif only_real and not _is_real(calls[-1]):
            found.append(Review(skipped=f"the answer rests on a reply that was {calls[-1].origin}"))
        else:
            spoken = [call for call in calls if _is_real(call) or not only_real]
            found.append(reader.review(answer, spoken, events[end] if end < len(events) else None))
    return found


def _shown(turn: Turn) -> str | None:
    """The answer, after whatever else the user was streamed."""
    stretches = turn.stream.stretches if turn.stream and turn.finished else ()
    others = [text for text in stretches if text not in (turn.answer or "")]
    return "\n".join([*others, turn.answer or ""]) if others else turn.answer


def _is_real(call: ModelCall) -> bool:
    return call.origin in ("live", "recorded")


class _Reader:
    """Gathers evidence turn by turn, and only as much as it takes."""

    def __init__(self, trace: History) -> None:
        self._evidence = Evidence()
        self._unseen = ""
        self._read: set[object] = set()
        self._outputs: dict[str, list[object]] = {}
        self._trace = trace

    @cached_property
    def _asked(self) -> set[tuple[str, str, str]]:
        calls = self._trace.model_calls
        return {(use.id, use.name, as_json(use.parameters)) for call in calls for use in call.tool_calls}

    def review(self, answer: str, calls: Sequence[ModelCall], next_turn: Event | None) -> Review:
        figures = _of_the_model(answer, calls)
        if not figures:
            return Review()
        events = list(takewhile(lambda event: event is not next_turn, self._trace.in_order()))
        self._add_events(events)
        self._add_request(calls[-1])
        left = unsupported(answer, figures, self._evidence)
        if left:
            # Earlier requests hold what a shortened history has lost, and what other agents were told.
            for event in events:
                if isinstance(event, ModelCall) and event.attempt == 1:
                    self._add_request(event)
            left = unsupported(answer, figures, self._evidence)
        for figure in figures:  # A later turn may quote what this one computed.
            if isinstance(figure, Number) and figure not in left:
                self._evidence.facts[figure.value, figure.unit] = None
        texts = dict.fromkeys(answer[figure.start : figure.end] for figure in left)
        sentence = answer[slice(*sentence_span(answer, left[0]))].strip() if left else ""
        return Review(tuple(texts), self._unseen, sentence=sentence)

    def _is_new(self, thing: object) -> bool:
        known = thing in self._read
        self._read.add(thing)
        return not known

    def _add_events(self, events: Sequence[Event]) -> None:
        called = set()
        for event in filter(self._is_new, events):
            if isinstance(event, Turn):
                self._evidence.add_user(event.input)
            elif isinstance(event, ModelCall):
                self._add_server_tools(event.reply.native)
            elif isinstance(event, ToolCall) and event._result_seen:
                output, error = event.output, event.error
                self._evidence.add_result(output)
                self._read.add(("result", as_text(output)))
                if error is not None:
                    self._evidence.add_result(error_text(error))
                self._outputs.setdefault(event.name, []).append(output)
                called.add(event.name)
        for name in sorted(called):
            if len(self._outputs[name]) > 1:
                self._evidence.add_series(self._outputs[name])

    def _add_request(self, call: ModelCall) -> None:
        if not self._is_new(("request", call)):
            return
        request, evidence = call.request, self._evidence
        for message in request.messages:
            if message.has_media:
                self._unseen = "an image, a document or a server-side result in its request"
            if message.role == "user" and message.text and self._is_new(("user", message.text)):
                evidence.add_user(message.text)
            elif message.role == "system" and self._is_new(("system", message.text)):
                evidence.add_prompt(message.text)
        if self._is_new(("system", request.system)):
            evidence.add_prompt(request.system)
        for text in self._results_of_this_run(request):
            if self._is_new(("result", text)):
                evidence.add_result(text)
        for tool in request.tools:
            if self._is_new(("tool", tool.name, tool.description)):
                evidence.add_definition([tool.description, tool.schema])
        if request.output_schema:
            evidence.add_definition(request.output_schema)

    def _results_of_this_run(self, request: ModelRequest) -> Iterator[str]:
        """Those that this run asked for or that follow the user's last message. Others are examples."""
        current: set[int] = set()
        for message in reversed(request.messages):
            if message.role == "user" and not message.tool_results:
                break
            current.update(map(id, message.tool_results))
            if message.role == "user" and message.text:
                break  # An example's result and the real question may share a message.
        for use, result in exchanges(request):
            if id(result) in current or (use.id, use.name, as_json(use.parameters)) in self._asked:
                if result.has_media:
                    self._unseen = f"an image or a document from {use.name}"
                yield result.text

    def _add_server_tools(self, native: Any) -> None:
        """Blocks of a reply that hold the work of a tool which the provider ran, and cited passages."""
        for block in _objects(native):
            kind = str(block.get("type", ""))
            if kind.endswith("_tool_result"):
                self._evidence.add_result(block.get("content"))
                parts = _objects(block)
                if any(part.get("type") == "base64" or _SEALED_KEYS & part.keys() for part in parts):
                    self._unseen = f"results that the provider keeps to itself ({kind})"
            elif kind.endswith("_call") and kind not in _NO_HIDDEN_RESULT:
                output = block.get("output") or block.get("outputs") or block.get("results")
                self._evidence.add_result(output)
                if not output:
                    self._unseen = f"results that the provider keeps to itself ({kind})"
            elif "cited_text" in block:
                self._evidence.add_result(block["cited_text"])
            elif kind.endswith("_citation"):
                self._unseen = "pages or files that the provider searched"


def _objects(value: object) -> Iterator[dict[str, Any]]:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting += [
                part for key, part in item.items() if key != "input"
            ]  # Arguments are the model's own.
        elif isinstance(item, list):
            waiting += item


def _of_the_model(answer: str, calls: Sequence[ModelCall]) -> list[Number | Moment]:
    """The answer's figures, without those that the agent's code wrote: "gave up after 3 tries"."""
    figures = claims(answer)
    if not figures or (answer == calls[-1].text and calls[-1].reply.ending != "cut"):
        return figures
    said: set[object] = set()
    for call in calls:
        reply = call.reply
        texts = [reply.text] if not reply.tool_uses or reply.text.strip() in answer else []
        texts += [
            as_json(use.parameters) for use in reply.tool_uses if _is_the_answer(use.parameters, answer)
        ]
        for text in texts:
            parsed = parse_text(text)
            for piece in [text, *_leaves(parsed)] if isinstance(parsed, dict | list) else [text]:
                # A reply that was cut off may end in half a number.
                whole = len(piece.rstrip(",. ")) if reply.ending == "cut" else len(piece) + 1
                said.update(_meaning(figure) for figure in claims(piece) if figure.end < whole)
    return [figure for figure in figures if _meaning(figure) in said]


def _is_the_answer(parameters: dict[str, Any], answer: str) -> bool:
    """A structured answer arrives as the arguments of a tool, so all of its texts are in the answer."""
    plain = answer.replace(",", "")
    return all(leaf.replace(",", "").partition("\n")[0][:40] in plain for leaf in _leaves(parameters))


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _meaning(figure: Number | Moment) -> object:
    return figure.value if isinstance(figure, Number) else (figure.dates, figure.minutes)
