"""A tool's value as an object, as plain data, and as text; and whether it is empty or a failure."""

from __future__ import annotations

import ast
import dataclasses
import enum
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

_LONGEST_LITERAL_CHARS = 200_000
"""Python's parser needs about a hundred times its input in memory."""
_DEEPEST = 6
_SHORT_CHARS = 2_000
"""Longer text holds something, so it is not worth parsing."""

_COUNTS = re.compile(r"count|total|found|hits|matches|size|length|num_?results|^n$", re.I)
_ENVELOPE = frozenset(
    {"ok", "success", "status", "code", "statuscode", "message", "note", "hint", "type", "object", "kind"}
    | {"query", "q", "keyword", "keywords", "search", "term", "took", "requestid", "source"}
    | {"page", "pages", "pagesize", "perpage", "limit", "offset", "hasmore", "next", "cursor", "nextcursor"}
)
_NOTHING_FOUND = re.compile(
    r"(?:(?:no|0|zero) (?:results?|match(?:es)?|hits|data)\b"
    r"|(?:no|0) [\w ]{1,40} (?:found|matched)\b|found (?:no|0|nothing)\b|nothing (?:was )?(?:found|matched)\b"
    r"|[^\n]{0,40}(?:결과|상품|내역|항목)[이가]? ?없)",
    re.I,
)
_FAILURE = re.compile(
    r"\W{0,3}(?:(?:tool |http )?(?:error|exception|failed|failure|fatal|timeout)\s*(?:[:(\]!]|\d{3}\b|\.?$)"
    r"|error (?:executing|calling|running|invoking|while|in|occurred|\w+ing)\b|failed to\b"
    r"|[\w.]{1,60}(?:Error|Exception)\s*[:(]|traceback \(most|an error (?:has )?occurred"
    r"|(?:the )?(?:tool|request|call) (?:call )?(?:failed|timed out)|timed out\b|(?:오류|에러|실패)\s*:)",
    re.I,
)
_FAILED_STATUSES = frozenset({"error", "failed", "failure", "fail", "timeout"})
_SHORTFALLS = ("truncated", "incomplete", "partial", "failed")
_COMPLETIONS = ("complete", "completed", "finished", "done")
GOOD_STATUSES = ("ok", "success", *_COMPLETIONS)


def parse_text(text: str) -> Any:
    """The value that `text` spells in JSON or as a Python literal, else `text` itself."""
    bare = text.strip()
    if not bare or not (bare[0] in "{[(\"'-0123456789" or bare.lower() in ("true", "false", "null", "none")):
        return text
    try:
        return json.loads(bare)
    except (ValueError, RecursionError):
        pass
    # To Python, "19,900" is a tuple and "00" is zero.
    if bare[0] in "-0123456789" or len(bare) > _LONGEST_LITERAL_CHARS:
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(bare)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def fields_of(value: object) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, a dataclass, a named tuple or a pydantic model."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {item.name: getattr(value, item.name, None) for item in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=False))
    if hasattr(type(value), "model_fields") and hasattr(type(value), "__iter__"):
        return dict(iter(value))  # type: ignore[call-overload]
    return None


def as_json(value: object) -> str:
    """JSON where that is possible, else Python's own spelling."""
    try:
        return json.dumps(value, ensure_ascii=False, default=_plain)
    except (TypeError, ValueError, RecursionError):
        return _spelled(value)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def message_of(error: BaseException) -> str:
    try:
        return str.__str__(str(error))
    except Exception:  # a user's __str__
        return ""


def error_text(error: BaseException) -> str:
    message = message_of(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _plain(value: object) -> object:
    if (fields := fields_of(value)) is not None:
        return dict(fields)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
        # The default spelling holds an address, which differs from run to run.
        shown = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[:1] != "_"}
        return shown or f"<{kind.__name__}>"
    try:
        return str(value)
    except Exception:  # a user's __str__
        return f"<{kind.__name__}>"


def _spelled(value: object) -> str:
    try:
        return repr(value)
    except Exception:  # a user's __repr__, or nesting without end
        return f"<{type(value).__name__}>"


def is_empty(value: object) -> bool:
    """Nothing was found: `None`, `""`, `[]`, `{"results": [], "count": 0}`, or one of them as text.

    `0`, `False` and `{"stock": 0}` are answers, and a failure is not emptiness.
    """
    return _is_empty(value, 0) and not looks_failed(value)


def looks_failed(value: object) -> bool:
    """It reports a failure: `{"error": ...}`, `{"ok": False}`, `"Error: ..."`, or one of them as text."""
    if isinstance(value, BaseException):
        return True
    if isinstance(value, str):
        head = value[:_SHORT_CHARS].lstrip()
        if not head.startswith("{"):
            return _FAILURE.match(head) is not None
        if len(value) > _SHORT_CHARS:
            return re.match(r"""\{\s*["']error["']\s*:\s*["'{][^"'}]""", head) is not None
        value = parse_text(value)
    fields = fields_of(value)
    if fields is None:
        return False
    status = fields.get("status")
    return (
        any(_is_set(fields.get(key)) for key in ("error", "errors", "is_error", "isError", "error_message"))
        or fields.get("ok") is False
        or fields.get("success") is False
        or (isinstance(status, str) and status.lower() in _FAILED_STATUSES)
    )


def owns_up(fields: Mapping[Any, Any]) -> bool:
    """An agent's record reports a failure, or that its answer falls short. A tool's result may be partial."""
    status = fields.get("status")
    word = status.name if isinstance(status, enum.Enum) else status
    return (
        looks_failed(fields)
        or any(fields.get(name) is True for name in _SHORTFALLS)
        or any(fields.get(name) is False for name in _COMPLETIONS)
        or (isinstance(word, str) and word.lower() in (*_SHORTFALLS, "error"))
    )


def _is_set(value: object) -> bool:
    return bool(value) if isinstance(value, str | int | list | dict) else value is not None


def _is_empty(value: object, depth: int) -> bool:
    if value is None:
        return True
    if depth > _DEEPEST:
        return False
    if isinstance(value, str):
        if len(value) > _SHORT_CHARS:
            return value.isspace()
        parsed = parse_text(value)
        if not isinstance(parsed, str):
            return _is_empty(parsed, depth + 1)
        return not parsed.strip() or _NOTHING_FOUND.match(parsed.strip()) is not None
    if isinstance(value, bytes | bytearray):
        return not value
    if (fields := fields_of(value)) is not None:
        return _has_empty_fields(fields, depth)
    if isinstance(value, list | tuple | set | frozenset):
        return all(_is_empty(item, depth + 1) for item in value)
    return False


def _has_empty_fields(fields: Mapping[Any, Any], depth: int) -> bool:
    """What surrounds the results (the query, paging, a status) counts only beside an empty payload."""
    has_payload = not fields
    for key, item in fields.items():
        name = str(key).lower().replace("_", "")
        if name in _ENVELOPE and not isinstance(item, list | tuple | dict):
            has_payload = has_payload or item is None or item == ""
            continue
        if isinstance(item, int | float):
            beside_empty_list = any(isinstance(other, list) and not other for other in fields.values())
            if item or not (beside_empty_list or _COUNTS.search(name)):
                return False
        elif not _is_empty(item, depth + 1):
            return False
        has_payload = True
    return has_payload
