"""OpenAI's Chat Completions API, which many other servers speak too."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

from replay.calls import Ending, Message, ModelReply, ModelRequest, Refusal, ToolResult, ToolSpec, ToolUse
from replay.http.events import Event
from replay.wire.dialect import Earlier, EventRole, Fresh, error_text
from replay.wire.envelope import Sample
from replay.wire.openai_common import (
    CREATED_AT_S,
    Conversation,
    OpenAIDialect,
    allowed,
    check_call_id,
    check_choice,
    check_content,
    check_field,
    check_name,
    choice_without_tools,
    custom_use,
    output_schema,
    tool_choice,
    tool_spec,
    wrong_type,
)
from replay.wire.payloads import (
    Json,
    arguments_text,
    as_count,
    as_dict,
    as_list,
    as_text,
    content_text,
    dump,
    has_media,
    kind,
    load_object,
    objects,
    pieces,
    plain_text,
    read_use,
    unnamed,
    without_defaults,
)
from replay.wire.streams import value_at

_DELTA = ("choices", 0, "delta")


class Chat(OpenAIDialect):
    name = "openai-chat"
    route = re.compile(r"/chat/completions$")
    signs = ("messages",)
    history_key = "messages"
    prompt_keys = ("tools", "functions", "response_format")
    too_long_text = (
        "This model's maximum context length is {limit} tokens. However, your messages resulted in "
        "{tokens} tokens. Please reduce the length of the messages."
    )
    piece_paths = ((*_DELTA, "content"), (*_DELTA, "tool_calls", 0, "function", "arguments"))

    def _read_request(self, body: Json, earlier: Earlier) -> ModelRequest:
        return _read_request(body)

    def normalise_settings(self, body: Json) -> Json:
        return _normalise_settings(body)

    def normalise_item(self, item: Any) -> Any:
        return _normalise_message(item)

    def refusals(self, body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
        return _refusals(body)

    def stream_error_event(self) -> bytes:
        return unnamed(self._error(self.overloaded_status, "Overloaded"))

    def _read_message(self, message: Json) -> ModelReply | None:
        return _read_completion(message)

    def _read_stream(self, events: Iterable[Event]) -> ModelReply | None:
        return _read_stream(events)

    def _message(self, reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
        return _completion(reply, body, fresh, like)

    def _events(self, message: Json, reply: ModelReply, body: Json, like: Sample | None) -> Iterable[Json]:
        return _chunks(message, body, like)

    def _call_in(self, event: Json) -> object:
        index = value_at(event, (*_DELTA, "tool_calls", 0, "index"))
        return None if index is None else (value_at(event, ("choices", 0, "index")), index)

    def _condensed(self, events: list[Json], message: Json) -> list[Json]:
        """A choice's calls come whole, in one chunk."""
        result = []
        for event in events:
            if self._call_in(event) is None:
                result.append(event)
            elif not result or not value_at(result[-1], (*_DELTA, "tool_calls")):
                choice = event["choices"][0]
                calls = message["choices"][choice["index"]]["message"]["tool_calls"]
                delta = {"tool_calls": [{"index": index, **call} for index, call in enumerate(calls)]}
                result.append({**event, "choices": [{**choice, "delta": delta}]})
        return super()._condensed(result, message)

    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]:
        return [*map(unnamed, events), b"data: [DONE]\n\n"]

    def _event_kind(self, payload: Json) -> tuple[object, ...]:
        choice = _first_choice(payload)
        delta = as_dict(choice.get("delta"))
        said = (bool(delta.get(name)) for name in ("content", "tool_calls"))
        return bool(choice), self._event_role(payload), *said, bool(payload.get("usage"))

    def _event_role(self, payload: Json) -> EventRole:
        choices = objects(payload.get("choices"))
        if payload.get("error") or any(choice.get("finish_reason") for choice in choices):
            return "stop"
        return "delta" if any(_says_more(as_dict(choice.get("delta"))) for choice in choices) else "other"


def _says_more(delta: Json) -> bool:
    functions = [delta.get("function_call"), *(c.get("function") for c in objects(delta.get("tool_calls")))]
    return any(delta.get(name) for name in _TEXT_FIELDS) or any(
        as_dict(function).get("arguments") for function in functions
    )


# Requests: what they say, and their one spelling

_SETTING_DEFAULTS: Json = {
    "stream": False,
    "n": 1,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "logprobs": False,
    "stop": [],
    "metadata": {},
    "service_tier": "auto",
    "response_format": {"type": "text"},
}


def _uses_functions(body: Json) -> bool:
    """The older way to offer tools: one call at a time, with no id."""
    return bool(body.get("functions")) and not body.get("tools")


def _read_request(body: Json) -> ModelRequest:
    choice = body.get("tool_choice") or body.get("function_call")
    mode, forced = tool_choice(choice)
    conversation = _conversation(objects(body.get("messages")))
    return ModelRequest(
        model=as_text(body.get("model")),
        system=conversation.system(),
        messages=conversation.messages(),
        tools=allowed(_tools(body), choice),
        stream=body.get("stream") is True,
        tool_choice=mode,
        forced_tool=forced,
        parallel_tools=body.get("parallel_tool_calls") is not False and not _uses_functions(body),
        output_schema=output_schema(body.get("response_format")),
        max_tokens=as_count(body.get("max_completion_tokens") or body.get("max_tokens")) or None,
    )


def _tools(body: Json) -> list[ToolSpec]:
    tools = [tool_spec(function) for function in objects(body.get("functions"))]
    for tool in objects(body.get("tools")):
        custom = kind(tool) == "custom"
        tools.append(tool_spec(as_dict(tool.get("custom" if custom else "function")), custom=custom))
    return [tool for tool in tools if tool.name]


def _conversation(messages: list[Json]) -> Conversation:
    conversation = Conversation()
    last_use_id = ""
    for message in messages:
        role, content = message.get("role"), message.get("content")
        text, media = content_text(content), has_media(content)
        if role in ("tool", "function"):
            use_id = as_text(message.get("tool_call_id")) if role == "tool" else last_use_id
            conversation.add_result(ToolResult(use_id, text, has_media=media))
        elif role == "assistant":
            uses = _uses_of(message)
            last_use_id = uses[-1].id if uses else ""
            text = text or as_text(message.get("refusal"))
            conversation.add(Message("assistant", text, uses, has_media=media or bool(message.get("audio"))))
        else:
            conversation.add(
                Message("system" if role in ("system", "developer") else "user", text, (), (), media)
            )
    return conversation


def _normalise_settings(body: Json) -> Json:
    result = without_defaults(body, _SETTING_DEFAULTS)
    if isinstance(tools := result.get("tools"), list):
        result["tools"] = [_normalise_tool(tool) for tool in tools]
    return result


def _normalise_tool(tool: Any) -> Any:
    """An offered tool or a call of one. The SDK adds its own reading of a call, and its place."""
    if not isinstance(tool, dict):
        return tool
    result = without_defaults(tool, {})
    result.pop("index", None)
    if isinstance(function := result.get("function"), dict):
        result["function"] = without_defaults(function, {"strict": False})
        result["function"].pop("parsed_arguments", None)
    return result


def _normalise_message(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    result = without_defaults(message, {"annotations": []})
    result.pop("parsed", None)
    if "content" in result:
        result["content"] = plain_text(result["content"])
    if isinstance(calls := result.get("tool_calls"), list):
        result["tool_calls"] = [_normalise_tool(call) for call in calls]
        if result.get("content") == "":
            del result["content"]
    return result


# What the API refuses. A server may put up with any rule, so no check relies on another

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_MOST_TOOLS = 128
_MOST_ID_CHARS = 40
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")


def _refusals(body: Json) -> Iterator[Refusal]:
    yield from check_field(body, "messages", list)
    if body.get("messages") == []:
        yield _empty("messages", "no_messages")
    for number, tool in enumerate(as_list(body.get("tools"))):
        if not isinstance(tool, dict):
            yield wrong_type(f"tools[{number}]", dict)
        elif kind(tool) == "function":
            yield from check_field(tool, "function", dict, f"tools[{number}].")
            yield from check_name(as_dict(tool.get("function")), f"tools[{number}].function.")
    for number, message in enumerate(as_list(body.get("messages"))):
        yield from _check_message(message, f"messages[{number}]")
    yield from _pairs(objects(body.get("messages")))
    yield from _check_settings(body)


def _check_settings(body: Json) -> Iterator[Refusal]:
    for name in ("tool_choice", "parallel_tool_calls"):
        if body.get(name) is not None and body.get("tools") is None:
            yield choice_without_tools(name)
    yield from check_choice(body, [tool.name for tool in _tools(body)])
    if len(as_list(body.get("tools"))) > _MOST_TOOLS:
        problem = f"array too long. Expected an array with maximum length {_MOST_TOOLS}."
        yield Refusal("too_many_tools", f"Invalid 'tools': {problem}")
    texts = (content_text(message.get("content")) for message in objects(body.get("messages")))
    if kind(as_dict(body.get("response_format"))) == "json_object" and not any(
        "json" in text.lower() for text in texts
    ):
        yield Refusal(
            "json_not_asked",
            "'messages' must contain the word 'json' in some form, to use 'response_format' of type "
            "'json_object'.",
        )


def _empty(path: str, rule: str) -> Refusal:
    return Refusal(rule, f"Invalid '{path}': empty array. Expected an array with minimum length 1.")


def _check_message(message: object, path: str) -> Iterator[Refusal]:
    if not isinstance(message, dict):
        yield wrong_type(path, dict)
        return
    yield from check_field(message, "role", str, f"{path}.")
    role, content = message.get("role"), message.get("content")
    if isinstance(role, str) and role not in _ROLES:
        yield Refusal("unknown_role", f"Invalid value: '{role}'. Supported values are: {', '.join(_ROLES)}.")
    if role == "tool":
        yield from check_field(message, "tool_call_id", str, f"{path}.")
        yield from check_content(content, f"{path}.content", "result_content")
        if any(kind(part) == "image_url" for part in objects(content)):
            yield Refusal(
                "result_media",
                f"Invalid '{path}'. Image URLs are only allowed for messages with role 'user'.",
            )
    elif content is not None:
        yield from check_content(content, f"{path}.content", "wrong_type")
    elif role != "function" and not any(message.get(name) for name in _IN_PLACE_OF_CONTENT):
        yield Refusal("empty_message", f"Invalid value for '{path}.content': expected a string, got null.")
    if role == "assistant" and message.get("tool_calls") is not None:
        yield from check_field(message, "tool_calls", list, f"{path}.")
        if message["tool_calls"] == []:
            yield _empty(f"{path}.tool_calls", "empty_tool_calls")
        for number, call in enumerate(as_list(message["tool_calls"])):
            yield from _check_call(call, f"{path}.tool_calls[{number}]")


def _check_call(call: object, path: str) -> Iterator[Refusal]:
    if not isinstance(call, dict):
        yield wrong_type(path, dict)
        return
    yield from check_field(call, "id", str, f"{path}.")
    yield from check_call_id(call.get("id"), f"{path}.id", _MOST_ID_CHARS)
    if kind(call) == "function":
        yield from check_field(call, "function", dict, f"{path}.")
        for name in ("name", "arguments"):
            yield from check_field(as_dict(call.get("function")), name, str, f"{path}.function.")


def _pairs(messages: list[Json]) -> Iterator[Refusal]:
    """Each call is answered by the tool messages that come straight after it."""
    asked: Counter[str] = Counter()
    answered: Counter[str] = Counter()
    waiting: dict[str, None] = {}
    for message in [*messages, {}]:
        if message.get("role") == "tool":
            use_id = as_text(message.get("tool_call_id"))
            if use_id not in asked:
                yield Refusal(
                    "unknown_result_id",
                    "Invalid parameter: messages with role 'tool' must be a response to a preceeding "
                    "message with 'tool_calls'.",
                )
            elif answered[use_id] >= asked[use_id]:
                problem = f"Duplicate value for 'tool_call_id' of '{use_id}'."
                yield Refusal("duplicate_result", f"Invalid parameter: {problem}")
            answered[use_id] += 1
            waiting.pop(use_id, None)
            continue
        if waiting:
            yield Refusal(
                "unanswered_call",
                "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                "'tool_call_id'. The following tool_call_ids did not have response messages: "
                + ", ".join(waiting),
            )
        calls = objects(message.get("tool_calls")) if message.get("role") == "assistant" else []
        asked, answered = Counter([as_text(call.get("id")) for call in calls]), Counter()
        waiting = dict.fromkeys(asked)


# Replies, read whole or streamed. Of several choices, the first is read

_REASONING_FIELDS = ("reasoning_content", "reasoning")
"""Where compatible servers put a model's thinking."""
_TEXT_FIELDS = (*_REASONING_FIELDS, "content", "refusal")

_ENDINGS: dict[str | None, Ending] = {
    None: "cut",
    "length": "cut",
    "model_length": "cut",
    "content_filter": "refusal",
    "error": "error",
}


def _first_choice(completion: object) -> Json:
    return next(iter(objects(as_dict(completion).get("choices"))), {})


def _uses_of(message: Json, *, interrupted: bool = False) -> tuple[ToolUse, ...]:
    calls = objects(message.get("tool_calls"))
    if not calls and (function := as_dict(message.get("function_call"))):
        # It has no id, so one is made that a reply and its copy in a later request agree on.
        said = dump([as_text(function.get("name")), as_text(function.get("arguments"))])
        calls = [{"id": "function_" + hashlib.sha256(said).hexdigest()[:16], "function": function}]
    return tuple([_use(call, interrupted and call is calls[-1]) for call in calls])


def _use(call: Json, interrupted: bool) -> ToolUse:
    use_id = as_text(call.get("id"))
    if custom := as_dict(call.get("custom")):
        return custom_use(use_id, custom, interrupted=interrupted)
    function = as_dict(call.get("function"))
    return read_use(use_id, as_text(function.get("name")), function.get("arguments"), interrupted=interrupted)


def _read_completion(completion: Json) -> ModelReply | None:
    choice = _first_choice(completion)
    if not isinstance(message := choice.get("message"), dict):
        return None
    reason = as_text(choice.get("finish_reason")) or None
    uses = _uses_of(message, interrupted=_ENDINGS.get(reason) == "cut")
    refusal = as_text(message.get("refusal"))
    ending = _ENDINGS.get(reason, "tools" if uses else "refusal" if refusal else "answer")
    usage = as_dict(completion.get("usage"))
    return ModelReply(
        ending,
        content_text(message.get("content"), "") or refusal,
        uses,
        id=as_text(completion.get("id")),
        model=as_text(completion.get("model")),
        stop_reason=reason,
        input_tokens=as_count(usage.get("prompt_tokens")),
        output_tokens=as_count(usage.get("completion_tokens")),
        cache_read_tokens=as_count(as_dict(usage.get("prompt_tokens_details")).get("cached_tokens")),
        cache_write_tokens=as_count(as_dict(usage.get("prompt_tokens_details")).get("cache_write_tokens")),
        error=(error_text(choice) or "the reply ended in an error") if ending == "error" else None,
        thinking=next(filter(None, (as_text(message.get(name)) for name in _REASONING_FIELDS)), ""),
        native=completion,
    )


class _Growing:
    """An object while its deltas arrive. Fields that are text in pieces are joined once, at the end."""

    def __init__(self, joined: tuple[str, ...]) -> None:
        self._joined = joined
        self._pieces: dict[str, list[str]] = {}
        self.fields: Json = {}

    def add(self, delta: Json, *, without: tuple[str, ...] = ()) -> None:
        for name, value in delta.items():
            if value is None or name in without:
                continue
            if name in self._joined:
                self._pieces.setdefault(name, []).append(content_text(value, ""))
            elif isinstance(value, list) and isinstance(self.fields.get(name), list):
                self.fields[name] += value
            elif value or name not in self.fields:
                self.fields[name] = value

    def whole(self) -> Json:
        return self.fields | {name: "".join(pieces) for name, pieces in self._pieces.items()}


class _Call:
    def __init__(self) -> None:
        self.outer = _Growing(())
        self._inner: dict[str, _Growing] = {}

    def add(self, delta: Json) -> None:
        self.outer.add(delta, without=("index", "function", "custom"))
        for name in ("function", "custom"):
            if part := as_dict(delta.get(name)):
                self._inner.setdefault(name, _Growing(("arguments", "input"))).add(part)

    def whole(self) -> Json:
        return self.outer.whole() | {name: part.whole() for name, part in self._inner.items()}


class _Choice:
    def __init__(self) -> None:
        self._message = _Growing(_TEXT_FIELDS)
        self._function = _Growing(("arguments",))
        self._calls: list[_Call] = []
        self._at: dict[int, _Call] = {}
        self._reason: object = None

    def add(self, choice: Json) -> None:
        self._reason = choice.get("finish_reason") or self._reason
        delta = as_dict(choice.get("delta"))
        self._message.add(delta, without=("tool_calls", "function_call"))
        self._function.add(as_dict(delta.get("function_call")))
        for part in objects(delta.get("tool_calls")):
            self._call_for(part).add(part)

    def _call_for(self, part: Json) -> _Call:
        index = as_count(part.get("index"))
        call = self._at.get(index)
        # Some servers give every call the index 0, or none. A new id with a name is a new call.
        named_id = as_dict(part.get("function")).get("name") and part.get("id")
        if call is None or (named_id and named_id != (call.outer.fields.get("id") or named_id)):
            call = self._at[index] = _Call()
            self._calls.append(call)
        return call

    def whole(self) -> Json:
        message = {"role": "assistant", "content": None, **self._message.whole()}
        if self._calls:
            message["tool_calls"] = [call.whole() for call in self._calls]
        if function := self._function.whole():
            message["function_call"] = function
        return {"index": 0, "message": message, "finish_reason": self._reason}


def _read_stream(events: Iterable[Event]) -> ModelReply | None:
    completion, choice = _Growing(()), _Choice()
    begun, error = False, ""
    for event in events:
        if event.data.startswith(b"[DONE]"):
            break
        if not event.data:
            continue
        payload = load_object(event.data)
        if payload is None or payload.get("error"):
            error = error_text(payload) or "an unreadable event"
            break
        begun = begun or "choices" in payload
        completion.add(payload, without=("choices", "obfuscation"))
        for part in objects(payload.get("choices")):
            if not part.get("index"):
                choice.add(part)
    whole = completion.whole() | {"object": "chat.completion", "choices": [choice.whole()]}
    reply = _read_completion(whole) if begun else None
    return replace(reply or ModelReply("error"), ending="error", error=error) if error else reply


# Replies, written whole or as chunks

_FINISH_REASONS: dict[Ending, str] = {
    "answer": "stop",
    "tools": "tool_calls",
    "cut": "length",
    "refusal": "content_filter",
}
_MOST_CHOICES = 128
_THINKING = (*_REASONING_FIELDS, "reasoning_details", "extra_content")


def _completion(reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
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
    native = as_dict(_first_choice(reply.native).get("message"))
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
    if calls and _uses_functions(body):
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


def _chunks(whole: Json, body: Json, like: Sample | None) -> Iterator[Json]:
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
    before = list(takewhile(lambda chunk: not _first_choice(chunk), recorded))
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
        name: "" if name in _TEXT_FIELDS and isinstance(value, str) else value
        for name, value in message.items()
        if name not in ("tool_calls", "function_call")
    }
    for name in _TEXT_FIELDS:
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
