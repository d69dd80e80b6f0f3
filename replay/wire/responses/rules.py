"""What the Responses API refuses. A server may put up with any rule, so no check relies on another."""

from __future__ import annotations

from collections.abc import Iterator

from replay.calls import Refusal
from replay.wire.dialect import Earlier
from replay.wire.openai_common import check_content, check_field, check_name, wrong_type
from replay.wire.payloads import Json, as_list, as_text, kind, objects
from replay.wire.responses import items, requests
from replay.wire.responses.reading import output_of

_ROLES = ("system", "developer", "user", "assistant")
_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")


def broken(body: Json, earlier: Earlier) -> Iterator[Refusal]:
    unseen = requests.has_unseen_history(body)
    if body.get("input") is not None and not isinstance(body["input"], str):
        yield from check_field(body, "input", list)
    history = requests.history(body)
    if not history and not unseen and not body.get("instructions"):
        yield Refusal("no_messages", "One of 'input', 'previous_response_id' or 'prompt' must be provided.")
    for number, tool in enumerate(as_list(body.get("tools"))):
        if not isinstance(tool, dict):
            yield wrong_type(f"tools[{number}]", dict)
        elif kind(tool) == "function":
            yield from check_name(tool, f"tools[{number}].")
    for number, item in enumerate(history):
        yield from _item(item, f"input[{number}]")
    history = objects(history)
    # A reference may be any item, and a compaction may hold any.
    if not any(items.type_of(item) in ("item_reference", "compaction") for item in history):
        yield from _pairs(history, unseen)
        if not unseen:
            yield from _reasoning(history, earlier)


def _item(item: object, path: str) -> Iterator[Refusal]:
    if not isinstance(item, dict):
        yield wrong_type(path, dict)
    elif kind(item) == "function_call":
        for name in ("call_id", "name", "arguments"):
            yield from check_field(item, name, str, f"{path}.")
    elif kind(item) in _RESULTS:
        yield from check_content(item.get("output"), f"{path}.output", "result_content")
    elif items.type_of(item) == "message":
        yield from check_field(item, "role", str, f"{path}.")
        if isinstance(item.get("role"), str) and item["role"] not in _ROLES:
            supported = f"Supported values are: {', '.join(_ROLES)}."
            yield Refusal("unknown_role", f"Invalid value: '{item['role']}'. {supported}")
        yield from check_content(item.get("content"), f"{path}.content", "wrong_type")


def _pairs(history: list[Json], unseen: bool) -> Iterator[Refusal]:
    """Each call has a result, anywhere in the input."""
    calls = {items.call_id(item): item for item in history if kind(item) in _CALLS}
    results = dict.fromkeys([as_text(item.get("call_id")) for item in history if kind(item) in _RESULTS])
    for call_id in results:
        # The SDK's types allow a result that names no call.
        if call_id and call_id not in calls and not unseen:
            message = f"No tool call found for function call output with call_id {call_id}."
            yield Refusal("unknown_result_id", message)
    for call_id, call in calls.items():
        if call_id not in results and not call.get("async"):
            yield Refusal("unanswered_call", f"No tool output found for function call {call_id}.")


def _reasoning(history: list[Json], earlier: Earlier) -> Iterator[Refusal]:
    """A call that is sent with its item's id comes after the reasoning that led to it."""
    sent: set[str] = set()
    for item in history:
        item_id = as_text(item.get("id"))
        if kind(item) == "reasoning":
            sent.add(item_id)
        elif kind(item) == "function_call" and item_id:
            needed = _reasoning_before(item_id, output_of(earlier(as_text(item.get("call_id")))))
            if needed and needed not in sent:
                yield Refusal(
                    "missing_reasoning",
                    f"Item '{item_id}' of type 'function_call' was provided without its required "
                    f"'reasoning' item: '{needed}'.",
                )


def _reasoning_before(item_id: str, output: list[Json]) -> str:
    latest = ""
    for item in output:
        if item.get("id") == item_id:
            return latest
        if kind(item) == "reasoning":
            latest = as_text(item.get("id"))
    return ""
