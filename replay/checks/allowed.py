"""Which exceptions are a clear way for an agent to fail.

By default: a library's own exception, raised on purpose, unless it only hands on a failure that was the
agent's to handle, such as a tool's.
"""

from __future__ import annotations

import dis
import json
import sys
import traceback
from collections.abc import Iterator, Sequence

from replay.code.frames import is_stdlib_file, is_user_file
from replay.errors import Halt
from replay.trace.events import Call, HttpCall, ModelCall, ToolCall, Turn

DATA_ERRORS = (LookupError, TypeError, AttributeError, ValueError, AssertionError)
"""What Python raises at data that nobody checked."""

_API_ERRORS = {
    "anthropic": {"APIError"},
    "openai": {"APIError", "LengthFinishReasonError", "ContentFilterFinishReasonError"},
    "groq": {"APIError"},
    "google": {"APIError", "GoogleAPIError"},
    "cohere": {"ApiError"},
    "mistralai": {"SDKError", "MistralError"},
    "ollama": {"ResponseError"},
    "botocore": {"ClientError", "HTTPClientError", "ConnectionError"},
}
"""Frozen: findings' ids call these `api_error`, and they are promised to be clear even from a tool."""


def is_api_error(error: BaseException) -> bool:
    return any(cls.__name__ in _API_ERRORS.get(_package(cls), ()) for cls in type(error).__mro__)


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, then what it was raised `from`, and so on."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__


def may_raise(
    error: BaseException, allowed: tuple[type, ...] | None, events: Sequence[Call | Turn] = ()
) -> bool:
    """With None, the default. `events` are the run's, up to the error."""
    return _may_raise(error, allowed, events, set())


def _may_raise(
    error: BaseException,
    allowed: tuple[type, ...] | None,
    events: Sequence[Call | Turn],
    open_groups: set[int],
) -> bool:
    for link in causes(error):
        if isinstance(link, Halt):
            return True
        if _is_clear(link, events) if allowed is None else isinstance(link, allowed):
            return True
        if isinstance(link, BaseExceptionGroup) and id(link) not in open_groups:
            inner = open_groups | {id(link)}
            if all(_may_raise(member, allowed, events, inner) for member in link.exceptions):
                return True
    return False


def _is_clear(error: BaseException, events: Sequence[Call | Turn]) -> bool:
    if is_api_error(error):
        return True
    library = library_of(type(error))
    if library is None and not _reports_the_models_failure(error, events):
        return False
    if not isinstance(error, Exception) or _is_an_accident(error):
        return False
    if _is_ours(error) or _is_a_tools(error, events) or _follows_a_fault_at_a_service(events):
        return False
    # A library's own class among the causes is how a tool or a validator talks to that library.
    # A cancellation is the library's doing too, whichever code it unwound.
    failures = (link for link in list(causes(error))[1:] if isinstance(link, Exception))
    wrapped = (link for link in failures if library_of(type(link)) != library)
    return not any(_is_a_tools(link, events) or _left_the_users_code(link) for link in wrapped)


def library_of(kind: type) -> str | None:
    """The library that defines this class or a base of it. Python's own and replay are none."""
    for cls in kind.__mro__:
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        if file and not is_user_file(file) and not is_stdlib_file(file) and _package(cls) != "replay":
            return _package(cls)
    return None


def _reports_the_models_failure(error: BaseException, events: Sequence[Call | Turn]) -> bool:
    """A library raised a class of Python's straight after the API failed a request, in place of the SDK's."""
    file = raising_file(error)
    if not file or is_user_file(file) or is_stdlib_file(file) or isinstance(error, AssertionError):
        return False
    last = events[-1] if events else None
    return isinstance(last, ModelCall) and last.reply.ending == "error" and last.fault_name != "malformed"


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _is_an_accident(error: BaseException) -> bool:
    """A parser or a validator was handed data that nobody checked."""
    return isinstance(error, json.JSONDecodeError) or (
        isinstance(error, DATA_ERRORS) and raising_file(error) is None
    )


def raising_file(error: BaseException) -> str | None:
    """The file whose `raise` statement began it. None if an operation failed."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return None
    code = last.tb_frame.f_code
    return code.co_filename if dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS" else None


def raising_module(error: BaseException) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return str(frames[-1].f_globals.get("__name__")) if frames else ""


def _is_ours(error: BaseException) -> bool:
    """The fault itself, in an HTTP client's class: no library chose to raise it."""
    return raising_module(error).startswith("replay.inprocess.")


def _is_a_tools(error: BaseException, events: Sequence[Call | Turn]) -> bool:
    return any(isinstance(event, ToolCall) and is_like(error, event.error) for event in events)


def is_like(one: BaseException, other: BaseException | None) -> bool:
    """The trace may hold a copy of an error."""
    return one is other or (type(one) is type(other) and str(one) == str(other))


def _follows_a_fault_at_a_service(events: Sequence[Call | Turn]) -> bool:
    """Plain HTTP beside a model is a tool's work, whether or not that tool is listed."""
    if not events or type(last := events[-1]) is not HttpCall:
        return False
    return last.origin == "injected" and any(isinstance(event, ModelCall) for event in events)


def _left_the_users_code(error: BaseException) -> bool:
    return any(is_user_file(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__))
