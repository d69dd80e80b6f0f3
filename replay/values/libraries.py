"""Values of well-known libraries. Each is rebuilt only if the user's program has imported that library."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from replay.calls import Value
from replay.errors import CassetteError
from replay.values.classes import find, imported, name_of
from replay.values.plain import TAG
from replay.values.scalars import read_bytes, write_bytes, write_text

_HTTPX = ("httpx", "httpx2")
_LIBRARIES = (*_HTTPX, "requests", "pydantic.types", "sqlite3", "subprocess")
_URLS = (("pydantic.networks", "_BaseUrl"), ("pydantic.networks", "_BaseMultiHostUrl"))
_URLS += (("pydantic_core", "Url"), ("yarl", "URL"), ("httpx", "URL"), ("httpx2", "URL"))  # type: ignore[assignment]

context_tests: list[Callable[[object], bool]] = []
"""The frameworks' adapters add to it."""


def is_context(value: object) -> bool:
    """What a framework passes to a tool beside the model's arguments. It differs from run to run."""
    return any(test(value) for test in context_tests)


def write(value: Any) -> Value | None:
    cls = type(value)
    library = str(cls.__module__).partition(".")[0]
    if library in (*_HTTPX, "requests"):
        if cls.__name__ == "Response":
            return _write_response(library, value)
        if cls.__name__ in ("Request", "PreparedRequest"):
            return _write_request(library, value)
    if _is_url(cls):
        return {TAG: "url", "class": name_of(cls), "text": str(value)}
    if cls is imported("pydantic.types", "SecretStr"):
        return {TAG: "secret", "text": write_text(value.get_secret_value())}
    return None


def _is_url(cls: type) -> bool:
    return any(imported(module, name) in cls.__mro__ for module, name in _URLS)


def _write_request(library: str, request: Any) -> Value:
    """Its headers are left out: they are where the credentials are."""
    return {TAG: "request", "library": library, "method": request.method, "url": str(request.url)}


def _write_response(library: str, response: Any) -> Value:
    state = vars(response)
    # A stream that the tool hasn't read is left alone.
    body = state.get("_content")
    request = state.get("_request") or state.get("request")
    return {
        TAG: "response",
        "library": library,
        "status": int(response.status_code or 0),
        "reason": state.get("reason"),
        "url": state.get("url"),
        "encoding": response.encoding if library == "requests" else None,
        "headers": [[key, item] for key, item in response.headers.items()],
        "data": write_bytes(body if isinstance(body, bytes) else b""),
        "request": request and _write_request(library, request),
    }


def class_from(library: str, name: str) -> Any:
    cls = imported(library, name) if library in _LIBRARIES else None
    if cls is None:
        raise CassetteError(
            f"The cassette holds a {library}.{name}, but {library} is not imported, and replay imports "
            "nothing that a file names. Import it before the run, outside the tool's body."
        )
    return cls


def _read_request(stored: Value) -> object:
    if stored["library"] in _HTTPX:
        return class_from(stored["library"], "Request")(stored["method"], stored["url"])
    request = class_from(stored["library"], "PreparedRequest")()
    request.method, request.url = stored["method"], stored["url"]
    request.prepare_headers({})
    return request


def _read_response(stored: Value) -> object:
    cls = class_from(stored["library"], "Response")
    body = read_bytes(stored["data"])
    request = stored["request"] and _read_request(stored["request"])
    headers = [(key, item) for key, item in stored["headers"]]
    if stored["library"] in _HTTPX:
        # The headers come second, or a body that is already decoded would be decoded again.
        response = cls(stored["status"], content=body, request=request)
        response.headers = type(response.headers)(headers, encoding="utf-8")
        return response
    response = cls()
    response.status_code, response.reason, response.url = stored["status"], stored["reason"], stored["url"]
    response.encoding, response.request = stored["encoding"], request
    response._content, response._content_consumed = body, True
    response.headers.update(headers)
    return response


def _read_url(stored: Value) -> object:
    cls = find(stored["class"], None, _is_url)
    if cls is None:
        raise CassetteError(
            f"The cassette holds a {stored['class']}, which is not imported, and replay imports nothing "
            "that a file names. Import it before the run, outside the tool's body."
        )
    return cls(stored["text"])


READERS: dict[str, Callable[[Value], object]] = {
    "request": _read_request,
    "response": _read_response,
    "url": _read_url,
    "secret": lambda stored: class_from("pydantic.types", "SecretStr")(stored["text"]),
}


# Classes of the standard library that tools often return, and that hold other values


def parts_of(value: Any) -> tuple[str, Any] | None:
    """Its kind, and the data that `BUILDERS[kind]` builds it from."""
    cls = type(value)
    if cls is re.Pattern:
        return "pattern", [value.pattern, value.flags]
    if cls is time.struct_time:
        return "struct_time", [*value, value.tm_zone, value.tm_gmtoff]
    if cls is imported("subprocess", "CompletedProcess"):
        return "process", [value.args, value.returncode, value.stdout, value.stderr]
    if cls is imported("sqlite3", "Row"):
        return "row", [list(pair) for pair in zip(value.keys(), value, strict=True)]
    return None


def _row(pairs: list[list[Any]]) -> object:
    """A row takes its names from a cursor, and a cursor only from a query."""
    names = ", ".join(['null as "{}"'.format(name.replace('"', '""')) for name, _ in pairs])
    with closing(class_from("sqlite3", "Connection")(":memory:")) as database:
        cursor = database.execute(f"select {names}")
        return class_from("sqlite3", "Row")(cursor, tuple([item for _, item in pairs]))


BUILDERS: dict[str, Callable[[Any], object]] = {
    "pattern": lambda data: re.compile(*data),
    "struct_time": time.struct_time,
    "process": lambda data: class_from("subprocess", "CompletedProcess")(*data),
    "row": _row,
}
