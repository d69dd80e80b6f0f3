"""An exception of a user's class, built so that a handler finds the attributes that it reads."""

from __future__ import annotations

import inspect
import re
import sys
from contextlib import suppress
from typing import Any

from replay.faults.values import from_annotation

_STATUS = 503
_URL = "https://service.invalid/"
_IS_STATUS = re.compile(r"status|code")


def exception_of(cls: type[BaseException], message: str) -> BaseException:
    """An instance with this message, even if the class's constructor wants something else."""
    args = (message,) if message else ()
    with suppress(Exception):
        if (filled := _filled(cls, message)) is not None:
            return filled
    with suppress(Exception):
        return cls(*args)
    error = cls.__new__(cls)
    error.args = args
    return error


def _filled(cls: type[BaseException], message: str) -> BaseException | None:
    """None if a message is all that it needs."""
    exchange = _exchange(cls)
    given: dict[str, Any] = {}
    for name, parameter in inspect.signature(cls.__init__).parameters.items():
        named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if named and name != "self" and parameter.default is parameter.empty:
            given[name] = exchange.get(name) or _argument(name, parameter.annotation, message)
    if list(given.values()) in ([], [message]):
        # requests takes its response as an optional keyword.
        return cls(message, **exchange) if cls.__name__ == "HTTPError" and exchange else None
    return cls(**given)


def _argument(name: str, annotation: Any, message: str) -> Any:
    if annotation in (str, "str"):
        return message
    if _IS_STATUS.search(name):
        return _STATUS
    if annotation in ("int", "float"):
        return 1
    vague = annotation is inspect.Parameter.empty or isinstance(annotation, str)
    return message if vague else from_annotation(annotation)


def _exchange(cls: type) -> dict[str, Any]:
    """A failed request, in the classes of the HTTP client that `cls` is from, which is imported already."""
    for package in (base.__module__.partition(".")[0] for base in cls.__mro__):
        client = sys.modules.get(package)
        if client and package in ("httpx", "httpx2"):
            request = client.Request("GET", _URL)
            return {"request": request, "response": client.Response(_STATUS, request=request)}
        if client and package == "requests":
            response = client.Response()
            response.status_code, response.url, response._content = _STATUS, _URL, b""
            return {"request": client.Request("GET", _URL).prepare(), "response": response}
    return {}
