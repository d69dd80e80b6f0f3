"""A tool's return value, rebuilt from the text that the model was sent."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

from replay.calls import Outcome, Raised, Returned, ToolInfo, ToolResult, Yielded
from replay.matching.compare import ABSENT, literal


def outcome_from_traffic(result: ToolResult, info: ToolInfo) -> Outcome:
    if result.is_error and info.raises != ():
        return Raised(_error(result.text, info))
    value = _value(result.text, info.returns)
    if info.generator:
        return Yielded(tuple(value) if isinstance(value, list) else (value,))
    return Returned(value)


def _error(text: str, info: ToolInfo) -> BaseException:
    try:
        return info.raises[0](text) if info.raises else RuntimeError(text)
    except TypeError:
        return RuntimeError(text)


def _value(text: str, annotation: Any) -> Any:
    parsed = literal(text)
    if parsed is ABSENT:
        return text
    if annotation is str:
        return parsed if isinstance(parsed, str) else text
    if annotation is Any:
        # "42" may have been a number or text. Text can be sent on as it is, and spelled either way.
        return parsed if isinstance(parsed, dict | list | str) else text
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation) and isinstance(parsed, dict):
        try:
            return annotation(**parsed)
        except TypeError:
            return parsed
    pydantic = sys.modules.get("pydantic")
    if pydantic is None:
        return parsed
    try:
        return pydantic.TypeAdapter(annotation).validate_python(parsed)
    except (pydantic.ValidationError, pydantic.PydanticUserError):
        return parsed
