"""The line of the user's code that an exception came through."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable
from pathlib import PurePath
from types import FrameType

from replay.calls import ToolInfo
from replay.code.frames import is_user_file
from replay.trace.events import Place

# Comprehensions have no frame of their own from Python 3.12 on, and an id must not depend on that.
_ANONYMOUS = re.compile(r"(\.<locals>)?\.<(listcomp|dictcomp|setcomp|genexpr)>")


def place_of(errors: Iterable[BaseException], tools: Iterable[ToolInfo]) -> Place | None:
    """`errors` go from a group down to its member. A listed tool that replay answered for has no line."""
    frames = [entry for error in errors for entry in traceback.walk_tb(error.__traceback__)]
    swapped = {getattr(info.source, "__name__", info.name) for info in tools}
    inner: FrameType | None = None
    for frame, line in reversed(frames):
        code = frame.f_code
        answered_for = code.co_name in swapped and inner is not None and _is_ours(inner)
        if is_user_file(code.co_filename) and not answered_for:
            # The module's name would depend on how the file was loaded.
            function = _ANONYMOUS.sub("", code.co_qualname)
            return Place(code.co_filename, line, f"{PurePath(code.co_filename).stem}.{function}")
        inner = frame
    return None


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("replay.")
