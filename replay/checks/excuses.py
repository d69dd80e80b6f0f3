"""When a failure may be the harness's doing: it made a value up, or put words in the model's mouth."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterable
from itertools import takewhile
from typing import TYPE_CHECKING

from replay.calls import ToolUse
from replay.calls.results import error_text
from replay.checks.allowed import causes, is_api_error, raising_module
from replay.checks.operands import quotes, worked_on
from replay.checks.reading import last_model_call
from replay.checks.verdict import Verdict
from replay.code.frames import is_user_file
from replay.trace.events import Call, Event, ModelCall, ToolCall, Turn

if TYPE_CHECKING:
    from replay.trace import Trace

_DECIDING = tuple(
    f"replay.{name}."
    for name in ("engine", "matching", "faults", "standin", "wire", "cassette", "values", "redaction")
)
"""What is meant for the agent is raised by the hooks, never by these."""


def unless_made_up(trace: Trace, failure: Verdict, at: Event | None = None) -> Verdict:
    """Inconclusive if the agent was handed a made-up value before `at`, or else before the run's end."""
    why = _made_up(takewhile(lambda event: event is not at, trace.events))
    return Verdict("inconclusive", f"{failure.message.rstrip('.')}, {why}") if why else failure


def _made_up(events: Iterable[Call | Turn]) -> str | None:
    # An agent may keep a result and trip on it much later, so any earlier one counts.
    for call in events:
        if isinstance(call, ToolCall) and call.made_up and call.error is None and not call.hung:
            return f"but the result of {call.site} was made from its annotation. Record a run that calls it."
    return None


def excuse(trace: Trace, error: BaseException, calls: list[Call], so_far: list[Call]) -> str | None:
    """Why the crash is not judged. `calls` are this turn's, and `so_far` the whole run's."""
    last = last_model_call(calls)
    if last and last.origin == "simulated" and (last.status or 0) >= 400:
        return f"because the request at {last.site} was refused."
    if (module := raising_module(error)).startswith(_DECIDING):
        return f"but that came from {module}, so it is a bug in replay. Please report it."
    if is_api_error(error) or isinstance(error, NameError):
        return None
    if last and _comes_from_the_reply(trace, error, last, calls):
        return None
    if why := _made_up(so_far):
        return why
    for call in so_far:
        injected = call.error if isinstance(call, ToolCall) and call.origin == "injected" else None
        if injected and _reads_a_part_of(error, injected):
            return f"while it read a part of the {type(injected).__name__} that was made up for {call.site}."
    if last and last is calls[-1] and last.origin == "simulated" and _trips_on_wording(error, last):
        return (
            "while it parsed the stand-in's own words, which are not in the form that it expects. Record a "
            "branch for this fault, so that a real model answers."
        )
    return None


def _comes_from_the_reply(trace: Trace, error: BaseException, call: ModelCall, calls: list[Call]) -> bool:
    """The error itself shows that a fault in the model's reply caused it, and no tool's result did."""
    if call.origin != "injected":
        return False
    uses = call.reply.tool_uses
    if isinstance(error, TypeError):
        ran = {each.use.id for each in calls if isinstance(each, ToolCall) and each.use}
        if any(use.id not in ran and not _binds(trace, use) for use in uses):
            return True
    offered = {tool.name for tool in call.request.tools}
    if any(use.name not in offered and use.name in error_text(error) for use in uses):
        return True
    if (text := getattr(error, "doc", None)) and any(use.raw == text for use in uses):
        return True
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    return call is calls[-1] and not call.made_up and bool(files) and not is_user_file(files[-1])


def _binds(trace: Trace, use: ToolUse) -> bool:
    info = trace.harness.tools.get(use.name)
    if info is None or not inspect.isroutine(info.source):
        return True
    try:
        inspect.signature(info.source).bind(**use.parameters)
    except TypeError:
        return False
    except (ValueError, NameError):  # a signature that can't be read
        return True
    return True


def _reads_a_part_of(error: BaseException, injected: BaseException) -> bool:
    """A class that the tool declares may carry more than could be made up for it, such as a response."""
    if type(injected).__module__ == "builtins" or not isinstance(error, AttributeError):
        return False
    return type(error.obj) is type(injected) or (
        error.obj is None and type(error.__context__) is type(injected)
    )


def _trips_on_wording(error: BaseException, call: ModelCall) -> bool:
    if any(_is_a_parsers(link) for link in causes(error)):
        return True
    words = call.text.strip()
    if not words or call.reply.tool_uses or (isinstance(error, AttributeError) and error.obj is not None):
        return False
    # A single word may be in a message by chance.
    if " " in words and quotes(error_text(error)[:2000], words):
        return True
    schema = call.request.output_schema
    if schema:
        return False  # The words have the form that the agent asked for.
    if isinstance(error, KeyError) and schema is not None:
        return True
    return any(worked_on(link, words) for link in (error, error.__cause__, error.__context__) if link)


def _is_a_parsers(error: BaseException) -> bool:
    """Parsers refine these two, as JSON's, XML's and pydantic's do."""
    return isinstance(error, SyntaxError) or (
        isinstance(error, ValueError) and type(error).__module__ != "builtins" and not _is_the_users(error)
    )


def _is_the_users(error: BaseException) -> bool:
    file = getattr(inspect.getmodule(type(error)), "__file__", None)
    return file is None or is_user_file(file)
