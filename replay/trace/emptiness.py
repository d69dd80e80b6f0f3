"""Whether a tool's result holds nothing, or reports a failure as a value."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from replay.trace.data import fields_of, parse_text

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
