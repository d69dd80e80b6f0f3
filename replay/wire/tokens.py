"""Token estimates without a tokenizer: the size of a request, corrected by a cassette's own usage."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from replay.wire.payloads import as_dict, as_text, objects
from replay.wire.routes import DIALECTS

_BYTES_PER_TOKEN = 4
_MEDIA_BYTES = 1500 * _BYTES_PER_TOKEN
_PROMPT_KEYS = frozenset(key for each in DIALECTS for key in (each.history_key, *each.prompt_keys))
_UNREAD_KEYS = frozenset(key for each in DIALECTS for key in each.opaque_keys)
_MEDIA_KEYS = frozenset(key for each in DIALECTS for key in each.media_keys)
_TOOL_PROMPT_BYTES = 450 * _BYTES_PER_TOKEN
"""Anthropic adds a prompt of its own to a request that offers tools."""
_LEAST_SPREAD_TOKENS = 100
_LEAST_RATE, _MOST_RATE = 0.6, 2.0


class Estimator:
    """Tokens as a fixed part, such as a server's own prompt, plus a rate for the request's size.

    `samples` are whole requests, each with the input tokens that the provider counted.
    """

    def __init__(self, samples: Iterable[tuple[Any, int]] = ()) -> None:
        points = sorted((_size(body), tokens) for body, tokens in samples)
        self._rate, self._fixed = 1.0, 0.0
        if not points:
            return
        (least, least_tokens), (most, most_tokens) = points[0], points[-1]
        if most - least >= _LEAST_SPREAD_TOKENS:
            # Bounded, since usage also counts what no request shows, such as a server tool's results.
            self._rate = min(max((most_tokens - least_tokens) / (most - least), _LEAST_RATE), _MOST_RATE)
        rests = sorted(tokens - self._rate * size for size, tokens in points)
        self._fixed = rests[(len(rests) - 1) // 2]

    def request(self, body: Any) -> int:
        size = _size(body)
        # A server that reports made-up usage must not make a huge request look small.
        return max(1, round(self._fixed + self._rate * size), round(size * _LEAST_RATE / 2))

    def text(self, text: str) -> int:
        return max(1, round(self._rate * _bytes(text) / _BYTES_PER_TOKEN))


def _size(body: Any) -> float:
    """In tokens, before any correction."""
    has_tool_prompt = any("input_schema" in tool for tool in objects(as_dict(body).get("tools")))
    size = _TOOL_PROMPT_BYTES if has_tool_prompt else 0
    waiting = [as_dict(body).get(key) for key in _PROMPT_KEYS]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            size += _MEDIA_BYTES if _is_data_url(value) else _bytes(value) + 2
        elif isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            if value.get("type") == "base64" or (len(value) == 2 and "data" in value and "format" in value):
                size += min(len(as_text(value.get("data"))), _MEDIA_BYTES)
                continue
            for key, item in value.items():
                if key in _MEDIA_KEYS:
                    size += min(len(as_text(as_dict(item).get("data", item))), _MEDIA_BYTES)
                elif item is not None and key not in _UNREAD_KEYS:
                    waiting.append(item)
        elif value is not None:
            size += _BYTES_PER_TOKEN
    return size / _BYTES_PER_TOKEN


def _is_data_url(text: str) -> bool:
    return text.startswith("data:") and ";base64," in text[:128]


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "replace"))
