"""A no, in the form in which an approval gives its yes."""

from __future__ import annotations

import enum
import re
from typing import Any

from replay.faults.shapes import parts_of, with_parts
from replay.faults.values import allows_none

_YES = re.compile(r"(?:approve|grant|allow|confirm|accept)(?:e?d)?|ok|yes", re.I)
_NO = re.compile(r"den[yi]|reject|declin|refus|cancel|^no$", re.I)


def denial(granted: Any, annotation: Any) -> Any:
    """Falsy, unless it is a record or an enum, whose reader would crash on anything else."""
    if isinstance(granted, enum.Enum):
        return next((member for member in type(granted) if _NO.search(member.name)), False)
    if type(granted) in (bool, str, int):
        return type(granted)()
    if annotation is not Any and allows_none(annotation):
        return None
    verdicts = {
        key: "denied" if type(part) is str else denial(part, Any)
        for key, part in parts_of(granted).items()
        if part is True or isinstance(part, enum.Enum) or (type(part) is str and _YES.fullmatch(part))
    }
    if verdicts:
        return with_parts(granted, verdicts)
    return type(granted)() if type(granted) in (dict, list) else False
