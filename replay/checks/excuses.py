"""When a crash may be the harness's doing: it made a value up, or put words in the model's mouth."""

from __future__ import annotations

import linecache
import re
import traceback
from typing import TYPE_CHECKING

from replay.checks.allowed import causes, is_api_error
from replay.checks.reading import last_model_call
from replay.trace.data import error_text
from replay.trace.events import Call, ModelCall, Place, ToolCall
from replay.world.frames import is_user_file

if TYPE_CHECKING:
    from replay.trace import Trace

_PARSE_ERRORS = {"JSONDecodeError", "ValidationError", "ParseError", "YAMLError", "SyntaxError"}
_PARSING = re.compile(
    r"\b(?:search|match|fullmatch|findall|finditer|group|groups|r?split|splitlines|r?partition|r?index|r?find"
    r"|startswith|endswith|loads|literal_eval|int|float|Decimal|parse\w*)\(|[\"'] (?:not )?in \w"
)
_LINES_BEFORE = 3
_DECIDING = tuple(f"replay.{name}." for name in ("run", "matching", "faults", "standin", "wire", "cassette"))
"""What is meant for the agent is raised by the hooks, never by these."""
_BINDING = re.compile(r"(\w+)\(\) (?:got an unexpected keyword|got multiple values|missing \d+ required)")


def excuse(
    trace: Trace, error: BaseException, place: Place | None, calls: list[Call], so_far: list[Call]
) -> str | None:
    """Why the crash is not judged. `calls` are this turn's, and `so_far` the whole run's."""
    last = last_model_call(calls)
    if last and last.origin == "simulated" and (last.status or 0) >= 400:
        return f"because the request at {last.site} was refused."
    if _raised_in(error).startswith(_DECIDING):
        return f"but that came from {_raised_in(error)}, so it is a bug in replay. Please report it."
    if is_api_error(error) or isinstance(error, NameError):
        return None
    if last and _comes_from_the_reply(trace, error, last, last is calls[-1]):
        return None
    for call in so_far:
        if not isinstance(call, ToolCall):
            continue
        # An agent may keep a result and trip on it much later, so any earlier one counts.
        if call.made_up and call.error is None and not call.hung:
            return f"but the result of {call.site} was made from its annotation. Record a run that calls it."
        if call.origin == "injected" and call.error and _reads_a_part_of(error, call.error):
            name = type(call.error).__name__
            return f"while it read a part of the {name} that was made up for {call.site}."
    if last and last is calls[-1] and last.origin == "simulated" and _trips_on_wording(error, place, last):
        return "while it parsed the stand-in's own words, which are not in the form that it expects."
    return None


def _raised_in(error: BaseException) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return str(frames[-1].f_globals.get("__name__")) if frames else ""


def _comes_from_the_reply(trace: Trace, error: BaseException, call: ModelCall, is_last: bool) -> bool:
    """The error itself shows that a fault in the model's reply caused it, and no tool's result did."""
    if call.origin != "injected":
        return False
    uses = call.reply.tool_uses
    if isinstance(error, TypeError) and (unbound := _BINDING.search(error_text(error)[:500])):
        functions = (getattr(info.source, "__name__", name) for name, info in trace._tools.items())
        return bool(uses) and unbound[1] in functions
    offered = {tool.name for tool in call.request.tools}
    if any(use.name not in offered and use.name in error_text(error) for use in uses):
        return True
    if (text := getattr(error, "doc", None)) and any(use.raw == text for use in uses):
        return True
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    return is_last and not call.made_up and bool(files) and not is_user_file(files[-1])


def _reads_a_part_of(error: BaseException, injected: BaseException) -> bool:
    """A class that the tool declares may carry more than could be made up for it, such as a response."""
    if type(injected).__module__ == "builtins" or not isinstance(error, AttributeError):
        return False
    return type(error.obj) is type(injected) or (
        error.obj is None and type(error.__context__) is type(injected)
    )


def _trips_on_wording(error: BaseException, place: Place | None, call: ModelCall) -> bool:
    if any(cls.__name__ in _PARSE_ERRORS for link in causes(error) for cls in type(link).__mro__):
        return True
    text = call.text.strip().lower()
    if not text or call.reply.tool_uses:
        return False
    message = error_text(error)[:2000].lower()
    if any(part in message for part in (text[:20], text[4:24] or text)) or "attribute 'group" in message:
        return True
    schema = call.request.output_schema
    if schema:
        return False
    if isinstance(error, KeyError) and (
        schema is not None or str(error).strip("'\"").lower() in text.split()
    ):
        return True
    if place is None:
        return False
    lines = range(max(1, place.line - _LINES_BEFORE), place.line + 1)
    return any(_PARSING.search(linecache.getline(place.file, line)) for line in lines)
