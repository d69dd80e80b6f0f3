"""Exceptions. One can always be stored: it keeps its class, its text, and whatever else can be kept."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Any

from replay.calls import Value
from replay.values.classes import find, imported, name_of, restore, short_name, slots_of, state_of
from replay.values.plain import TAG, Reader, Writer
from replay.values.scalars import read_bytes, write_bytes, write_text

_TELLING = ("status", "status_code", "code", "reason", "text", "url", "method", "name", "message")
"""What is kept of a handle. Its other attributes may be credentials."""
_MAX_BASES = 64
"""Each may cost a search of all classes."""


class Remnant:
    """Stands for a handle that an exception held, such as a connection. It prints as that did."""

    def __init__(self, as_repr: str, as_str: str, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._repr, self._str = as_repr, as_str

    def __repr__(self) -> str:
        return self._repr

    def __str__(self) -> str:
        return self._str


def write_remnant(value: object, error_text: str) -> Value:
    stored: dict[str, Value] = {TAG: "remnant"}
    for key, show in (("repr", repr), ("text", str)):
        text = _shown(show, value)
        stored[key] = write_text(text if text and text in error_text else f"<{type(value).__name__}>")
    state = state_of(value)
    stored["attributes"] = {
        name: write_text(item) if type(item) is str else item
        for name in _TELLING
        if type(item := state.get(name)) is str or (type(item) is int and abs(item) < 2**63)
    }
    return stored


def read_remnant(stored: dict[str, Value], decoder: Reader) -> Remnant:
    attributes = decoder.part(stored["attributes"], dict)
    kept = {name: attributes[name] for name in _TELLING if name in attributes}
    return Remnant(str(decoder.value(stored["repr"])), str(decoder.value(stored["text"])), kept)


def write(error: BaseException, encoder: Writer, depth: int) -> Value:
    cls = type(error)
    text = _shown(str, error)
    encoder.error_text += f"\n{text}\n{_shown(repr, error)}"
    stored = {TAG: "exception", **encoder.label(cls), "text": write_text(text)}
    if cls.__module__ != "builtins":
        stored["bases"] = [name_of(base) for base in cls.__mro__[1:] if issubclass(base, BaseException)]
    state = _state(error)
    arguments = BaseException.args.__get__(error)  # type: ignore[attr-defined]
    if isinstance(error, BaseExceptionGroup):
        arguments = (state.pop("message"), list(state.pop("exceptions")), *arguments[2:])
    elif _is(cls, "pydantic_core", "ValidationError"):
        invalid: Any = error
        stored["title"] = write_text(invalid.title)
        stored["errors"] = encoder.value(invalid.errors(include_url=False), depth + 1)
    elif _is(cls, "urllib.error", "HTTPError") and "code" in state:
        stored["response"] = _write_urllib_response(error, state)
    stored["args"] = encoder.items(arguments, depth + 1)
    if state:
        stored["state"] = encoder.attributes(state, depth + 1)
    if error.__cause__ is not None:
        stored["cause"] = encoder.value(error.__cause__, depth + 1)
    return stored


def read(stored: dict[str, Value], decoder: Reader) -> BaseException:
    # What an exception holds never keeps it from being raised.
    decoder = decoder.loosely()
    text = str(decoder.value(stored["text"]))
    for cls in _classes(stored, text):
        with contextlib.suppress(Exception):
            error = _build(cls, stored, text, decoder)
            if _shown(str, error) == text:
                break
    else:
        error = _namesake(stored["class"], Exception, text)(text)
    if isinstance(cause := decoder.value(stored.get("cause")), BaseException):
        error.__cause__ = cause
    return error


def _classes(stored: dict[str, Value], text: str) -> Iterator[type[BaseException]]:
    """The class itself; then subclasses, of it and of its bases, that have its name and read as it did."""
    for number, name in enumerate([stored["class"], *stored.get("bases", ())[:_MAX_BASES]]):
        cls = find(name, None if number else stored.get("module"), lambda cls: BaseException in cls.__mro__)
        if cls is None:
            continue
        if number == 0:
            yield cls
        try:
            namesake = _namesake(stored["class"], cls, text)
        except Exception:
            continue
        yield namesake


def _namesake(name: str, base: type[BaseException], text: str) -> type[BaseException]:
    module, _, qualified = name.partition(":")
    members = {"__module__": module, "__qualname__": qualified, "__str__": lambda self: text}
    return type(short_name(name).rpartition(".")[2], (base,), members)


def _build(cls: type[BaseException], stored: dict[str, Value], text: str, decoder: Reader) -> BaseException:
    """Without the class's `__init__`, whose parameters need not be what `args` holds."""
    arguments = decoder.part(stored["args"], list)
    error: BaseException
    if _is(cls, "pydantic_core", "ValidationError"):
        errors = decoder.part(stored["errors"], list)
        error = _validation_error(cls, decoder.value(stored["title"]), errors, text)
    elif issubclass(cls, BaseExceptionGroup):
        held = decoder.part(stored["args"][1], list)
        members = [item if isinstance(item, BaseException) else Exception(item) for item in held]
        error = BaseExceptionGroup.__new__(cls, arguments[0], members)
    else:
        native = cls
        while type(vars(native).get("__new__")) is not type(object.__new__):
            native = native.__base__  # type: ignore[assignment]
        error = native.__new__(cls)
    state = decoder.value(stored.get("state", {}))
    if "response" in stored and _is(cls, "urllib.error", "HTTPError"):
        _open_urllib_response(error, state, stored["response"])
    BaseException.args.__set__(error, tuple(arguments))  # type: ignore[attr-defined]
    for name, item in state.items():
        with contextlib.suppress(AttributeError, TypeError):  # A member written in C may be read-only.
            restore(error, {name: item})
    return error


def _state(error: BaseException) -> dict[str, Any]:
    state = state_of(error)
    for name, slot in slots_of(type(error)).items():
        # A built-in member reads as None while unset, and setting it to None changes the message.
        unset = not state[name] if name == "__suppress_context__" else state.get(name) is None
        if slot.__objclass__.__module__ == "builtins" and (unset or name == "obj"):
            state.pop(name, None)
    return state


def _validation_error(cls: Any, title: str, errors: list[dict[str, Any]], text: str) -> BaseException:
    custom = imported("pydantic_core", "PydanticCustomError")
    # Some messages are worded differently when the input was JSON.
    for input_type in ("python", "json"):
        lines = []
        for line in errors:
            try:
                known = cls.from_exception_data(title, [line], input_type).errors()[0]["msg"] == line["msg"]
            except (KeyError, TypeError):
                known = False
            lines.append(
                line if known else line | {"type": custom(line["type"], line["msg"], line.get("ctx"))}
            )
        error: BaseException = cls.from_exception_data(title, lines, input_type, "input_value=" not in text)
        if str(error) == text:
            break
    return error


def _write_urllib_response(error: Any, state: dict[str, Any]) -> Value:
    """urllib's error is also the open response. It is read here, and given back to the agent unread."""
    body = b""
    with contextlib.suppress(Exception):
        body = error.fp.read()
        opened = imported("urllib.response", "addinfourl")
        opened.__init__(error, io.BytesIO(body), error.hdrs, error.filename, error.code)
    headers = state.get("hdrs") or {}
    for name in ("hdrs", "headers", "fp", "file", "_closer", "read", "readline", "close"):
        state.pop(name, None)
    return {"headers": [[str(key), str(item)] for key, item in headers.items()], "body": write_bytes(body)}


def _open_urllib_response(error: Any, state: dict[str, Any], response: dict[str, Value]) -> None:
    headers: Any = (imported("http.client", "HTTPMessage") or imported("email.message", "Message") or dict)()
    for key, item in response["headers"]:
        headers[key] = item
    body = io.BytesIO(read_bytes(response["body"]))
    imported("urllib.error", "HTTPError").__init__(
        error, state.get("filename"), state["code"], "", headers, body
    )


def _is(cls: type, module: str, name: str) -> bool:
    return imported(module, name) in cls.__mro__


def _shown(show: Callable[[object], str], value: object) -> str:
    try:
        return str.__str__(show(value))
    except Exception:
        return f"<{type(value).__name__}>"
