"""An option's value as text that needs no quoting in a shell, and as Python source."""

from __future__ import annotations

import json
import re
import sys
from typing import Any
from urllib.parse import quote, unquote

from replay.errors import CassetteError
from replay.faults.values import exception_of

_UNSAFE = re.compile(r"[^\w@+:./-]+")
_WORD = re.compile(r"[^\W\d][\w.-]*")
_JSON_WORDS = ("null", "true", "false", "NaN", "Infinity")
_UNSTORABLE = "unstorable:"


def escape(text: str) -> str:
    return _UNSAFE.sub(
        lambda found: quote(found[0], safe="", errors="surrogatepass").replace("~", "%7E"), text
    )


def write(value: Any) -> str:
    """A word stands as it is, an exception as `Class:message`, anything else as JSON, percent-encoded."""
    if type(value) is str and _WORD.fullmatch(value) and value not in _JSON_WORDS:
        return value
    if isinstance(value, type) and issubclass(value, BaseException):
        return escape(_class_name(value))
    if isinstance(value, BaseException) and not vars(value) and [*map(type, value.args)] in ([], [str]):
        return escape(":".join([_class_name(type(value)), *value.args]))
    if value is None or type(value) in (bool, int):
        return json.dumps(value)
    from replay.values import encode

    try:
        stored = encode(value, where="a fault")
    except CassetteError:
        # It can still be injected by hand; only its text form leads nowhere.
        return escape(_UNSTORABLE + repr(value))
    return escape(json.dumps(stored, separators=(",", ":"), ensure_ascii=False))


def read(text: str, *, exception: bool) -> tuple[Any, str]:
    """The value at the start of `text`, and the options after it. JSON may also be typed as it is."""
    if text[:1] in ("{", "[", '"'):
        stored, end = json.JSONDecoder().raw_decode(text)
        if text[end : end + 1] not in ("", ","):
            raise ValueError(f"{text[end:]!r} follows its JSON. Put a comma before the next option.")
        return _decoded(stored), text[end + 1 :]
    word, _, rest = text.partition(",")
    word = unquote(word.strip(), errors="surrogatepass")
    if word.startswith(_UNSTORABLE):
        raise ValueError("the value has no text form. Make the fault in Python.")
    try:
        stored = json.loads(word)
    except ValueError:
        return (_exception(word) if exception else word), rest
    return _decoded(stored), rest


def _decoded(stored: Any) -> Any:
    if not isinstance(stored, dict | list):
        return stored
    from replay.values import decode

    try:
        return decode(stored)
    except CassetteError as error:
        raise ValueError(str(error)) from None


def _class_name(cls: type) -> str:
    return cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"


def _exception(text: str) -> BaseException | type[BaseException]:
    """Only classes that are already imported: a saved fault must not be able to run code."""
    path, colon, message = text.partition(":")
    parts = path.split(".")
    for split in range(len(parts) - 1, -1, -1):
        found: Any = sys.modules.get(".".join(parts[:split]) or "builtins")
        for part in parts[split:]:
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and issubclass(found, BaseException):
            return exception_of(found, message) if colon else found
    raise ValueError(
        f"{path!r} is no exception class that has been imported. "
        "Write a built-in's name, or module.Class, then :message if you want one."
    )


def as_python(value: Any) -> str:
    if type(value) is str and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    return value.__name__ if isinstance(value, type) else repr(value)
