"""How a turn ended, read into data while the objects that tell it are still alive."""

from __future__ import annotations

import inspect
import re
from enum import Enum
from typing import Any

from replay.calls import ToolInfo, ToolUse
from replay.calls.results import fields_of, owns_up
from replay.trace.events import ModelCall, Record, ToolCall
from replay.trace.failures import Surroundings, capture, owner_of
from replay.trace.history import History

_WORD = re.compile(r"[A-Za-z_ -]{1,40}")


def raised(trace: History, error: BaseException) -> dict[str, Any]:
    """The facts of a turn in which the agent raised this."""
    events, tools = trace.events, trace.harness.tools
    last = events[-1] if events else None
    speaks = isinstance(last, ModelCall) and last.origin == "simulated" and not last.reply.tool_uses
    surroundings = Surroundings(
        tool_errors={
            id(event.error): index
            for index, event in enumerate(events)
            if isinstance(event, ToolCall) and event.error is not None
        },
        answered_for={getattr(info.source, "__name__", info.name) for info in tools.values()},
        words=last.text.strip() if isinstance(last, ModelCall) and speaks else "",
    )
    uses = [use for call in trace.model_calls[-1:] if call.origin == "injected" for use in call.tool_calls]
    return {
        "error": error,
        "failure": capture(error, surroundings),
        "unbound": tuple(use.id for use in uses if not _binds(tools.get(use.name), use)),
    }


def _binds(info: ToolInfo | None, use: ToolUse) -> bool:
    if info is None or not inspect.isroutine(info.source):
        return True
    try:
        inspect.signature(info.source).bind(**use.parameters)
    except TypeError:
        return False
    except (ValueError, NameError):  # a signature that can't be read
        return True
    return True


def returned(value: object, answer: str | None) -> dict[str, Any]:
    """The facts of a turn in which the agent returned this."""
    return {"returned": value, "finished": True, "answer": answer, "record": _record(value, answer)}


def _record(value: object, answer: str | None) -> Record:
    if isinstance(value, str) or owner_of(type(value)) == "library":
        return Record()
    fields = fields_of(value) or getattr(value, "__dict__", {})
    status = fields.get("status")
    return Record(
        owns_up=owns_up(fields),
        status=status.name if isinstance(status, Enum) else status if isinstance(status, str) else None,
        texts=tuple(str.__str__(item) for item in fields.values() if isinstance(item, str)),
        signals=tuple(
            (str(name), item.name if isinstance(item, Enum) else item)
            for name, item in fields.items()
            if isinstance(item, bool | Enum)
            or (isinstance(item, str) and item != answer and _WORD.fullmatch(item))
        ),
    )
