"""Between MCP's messages and a run's calls. A tool's own value is what traces show and faults change."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from replay.calls import Effect, Outcome, Raised, Returned, ToolInfo
from replay.calls.tools import Transport, promises
from replay.errors import UsageError

Json = dict[str, Any]

MOST_PAGES = 100
_HANDSHAKES = ("initialize", "server/discover")
_BLOCK_FIELDS = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
    "resource": (),
}


def plumbing_of(method: str, params: Mapping[str, Any] | None, server: int | str) -> tuple[ToolInfo, Json]:
    """Any request but `tools/call`, as the call under which it is recorded."""
    # A handshake names the client's version, which may change without making the cassette stale.
    given = {} if method in _HANDSHAKES else {k: v for k, v in (params or {}).items() if k != "_meta"}
    return ToolInfo(f"mcp:{method}"), {"server": server, **given}


def tool_info(
    name: str, tool: Mapping[str, Any], options: Mapping[str, Any], transport: Transport | None = None
) -> ToolInfo:
    """From its entry in the server's listing, and what `tools=` says of it."""
    if options.get("run"):
        raise UsageError(
            f"{name} is a tool of an MCP server, which a replay does not start, so it can't have "
            "run=True. Take that out, or list a function of your own that acts on the setup's value."
        )
    effect = options.get("effect", _effect_of(tool))
    return ToolInfo(
        name=options.get("name", name),
        returns=str,
        transport=transport,
        # No body could run in replay.
        **{**promises(options), "effect": None if effect == "local" else effect},
    )


def _effect_of(tool: Mapping[str, Any]) -> Effect | None:
    """From the hints that the server states.

    The specification takes a tool with no hints to be destructive. Here that would make every call of it
    a finding, so only a stated hint counts.
    """
    hints = tool.get("annotations") or {}
    if hints.get("readOnlyHint"):
        return "read"
    if hints.get("destructiveHint"):
        return "dangerous"
    writes = hints.get("readOnlyHint") is False or hints.get("destructiveHint") is False
    return "write" if writes and not hints.get("idempotentHint") else None


@dataclass(frozen=True, slots=True)
class Envelope:
    """How one tool's server wraps a value."""

    schema: Json | None
    stamp: Json
    """The fields that the server puts on every result."""

    def open(self, result: Json) -> Outcome:
        """The value or the error alone if wrapping it gives this very result again, else the whole result."""
        blocks = result.get("content")
        text = blocks[0].get("text") if _are_blocks(blocks) and blocks else None
        if result.get("isError"):
            same = isinstance(text, str) and _same(self.failure(text), result)
            return Raised(Exception(text)) if same else Returned(result)
        value = text if self.schema is None else result.get("structuredContent")
        if self._wraps and isinstance(value, dict):
            value = value.get("result")
        # Servers spell their JSON in many ways. Where ours is not theirs, the text itself is the value.
        for candidate in (value, text):
            if not _is_result(candidate) and _same(self._around(candidate), result):
                return Returned(candidate)
        stamped = _is_result(result) and all(result.get(key) == mark for key, mark in self.stamp.items())
        return Returned({k: v for k, v in result.items() if k not in self.stamp} if stamped else result)

    def close(self, value: Any, *, check: bool) -> Json:
        """With `check`, a value that breaks the tool's schema becomes an error, as a server would make it."""
        whole = _is_result(value)
        result: Json = {**self.stamp, **value} if whole else self._around(value)
        if not check:
            return result
        if whole:
            result = {**result, **self.stamp, "isError": result.get("isError") is True}
        if result["isError"] or self.schema is None or _fits(result.get("structuredContent"), self.schema):
            return result
        return self.failure(f"The tool's result does not fit its output schema: {_text(value)}")

    def failure(self, message: str) -> Json:
        return {**self.stamp, "content": [{"type": "text", "text": message}], "isError": True}

    def raised(self, name: str, error: BaseException) -> Json:
        """What a tool raises stays in its server, and reaches the client as an error result."""
        return self.failure(
            str(error) if type(error) is Exception else f"Error executing tool {name}: {error}"
        )

    @property
    def _wraps(self) -> bool:
        """A structured result must be an object, so servers put any other value under this one key."""
        return self.schema is not None and list(self.schema.get("properties", ())) == ["result"]

    def _around(self, value: Any) -> Json:
        items = [] if value is None else value if isinstance(value, list) else [value]
        result = {**self.stamp, "content": [{"type": "text", "text": _text(item)} for item in items]}
        if self.schema is not None:
            result["structuredContent"] = {"result": value} if self._wraps else _parsed(value)
        return {**result, "isError": False}


def _same(ours: Json, theirs: Json) -> bool:
    return ours == {"isError": False, **theirs}


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def stamp_of(result: Json) -> Json:
    meta = {key: value for key, value in (result.get("_meta") or {}).items() if key.endswith("/serverInfo")}
    return {
        **({"resultType": "complete"} if "resultType" in result else {}),
        **({"_meta": meta} if meta else {}),
    }


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)


def _is_result(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return _are_blocks(value.get("content")) or value.get("resultType") in ("input_required", "task")


def _are_blocks(blocks: Any) -> bool:
    return isinstance(blocks, list) and all(
        isinstance(block, dict)
        and isinstance(block.get("type"), str)
        and block["type"] in _BLOCK_FIELDS
        and all(isinstance(block.get(name), str) for name in _BLOCK_FIELDS[block["type"]])
        for block in blocks
    )


def _fits(value: Any, schema: Json) -> bool:
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # An empty registry, so that no reference is ever fetched.
        return bool(validator_for(schema)(schema, registry=Registry()).is_valid(value))
    except Unresolvable:
        return True
