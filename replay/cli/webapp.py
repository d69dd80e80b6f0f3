"""For `replay init`: a function that sends one message to a FastAPI app, as its clients do."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from replay.calls import schemas
from replay.errors import UsageError

_SPEECH = re.compile(r"chat|ask|message|agent|question|query|prompt|text|input|content|^q$", re.I)
_IDS = re.compile(r"(^|_)id$|Id$")
_DEEPEST = 5
_SLOT = "\0the message\0"
_ARGUMENTS = {"query": "params", "header": "headers"}
_BODIES = {"application/json": "json", "application/x-www-form-urlencoded": "data"}


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    """With its parameters filled in."""
    arguments: dict[str, Any]
    """For the client's method. One place in them is the message's."""
    rank: tuple[bool, ...]


def app_of(module: ModuleType, attribute: str, target: object) -> tuple[str, Any, str | None] | None:
    """If `target` is an app, or an endpoint of one in its module: the app's name, the app, and that path."""
    if _is_app(target):
        return attribute, target, None
    for name, app in list(vars(module).items()):
        for route in app.routes if _is_app(app) else ():
            if getattr(route, "endpoint", None) is target:
                return name, app, route.path_format
    return None


def _is_app(thing: object) -> bool:
    return any(cls.__module__ == "fastapi.applications" for cls in type(thing).__mro__)


def requests_to(app: Any, path: str | None) -> list[Request]:
    """Those that can carry a message, the likeliest first."""
    document = app.openapi()
    found = [
        request
        for its_path, operations in document.get("paths", {}).items()
        for method, operation in operations.items()
        if path in (None, its_path) and (request := _request(method, its_path, operation, document))
    ]
    if not found:
        raise UsageError(
            f"No endpoint{f' at {path}' if path else ''} of this app declares a text that could be the "
            "user's message. Name the function that the endpoint calls instead: replay init MODULE:FUNCTION"
        )
    return sorted(found, key=lambda request: request.rank, reverse=True)


def _request(method: str, path: str, operation: dict[str, Any], root: dict[str, Any]) -> Request | None:
    arguments: dict[str, Any] = {}
    places: list[tuple[dict[str, Any], str]] = []
    for media, content in operation.get("requestBody", {}).get("content", {}).items():
        if media in _BODIES:
            arguments[_BODIES[media]] = body = schemas.example(content.get("schema", {}), "example", root)
            places += _texts(body, content.get("schema", {}), root)
    for parameter in operation.get("parameters", ()):
        name, value = parameter["name"], schemas.example(parameter.get("schema", {}), "example", root)
        if parameter["in"] == "path":
            path = path.replace(f"{{{name}}}", str(value))
        elif parameter.get("required") and parameter["in"] in _ARGUMENTS:
            holder = arguments.setdefault(_ARGUMENTS[parameter["in"]], {})
            holder[name] = value if parameter["in"] == "query" else str(value)
            places += [(holder, name)] if parameter["in"] == "query" and value == "example" else []
    if not places:
        return None
    holder, name = max(places, key=lambda place: (not _IDS.search(place[1]), bool(_SPEECH.search(place[1]))))
    holder[name] = _SLOT
    if holder.get("role") == "example":
        holder["role"] = "user"
    rank = bool(_SPEECH.search(name)), bool(_SPEECH.search(path)), method == "post", "stream" not in path
    return Request(method, path, arguments, rank)


def _texts(
    value: Any, schema: Any, root: dict[str, Any], depth: int = 0
) -> Iterator[tuple[dict[str, Any], str]]:
    """Each field of free text in an example, or that could be in it."""
    schema = schemas.resolved(schema, root, value) if depth < _DEEPEST else {}
    if isinstance(value, list) and "properties" in schemas.resolved(schema.get("items", {}), root, {}):
        # Such as a list of messages, which may be empty by its schema.
        value[:] = value or [schemas.example(schema["items"], "example", root)]
        yield from _texts(value[-1], schema["items"], root, depth + 1)
    for name, part in schema.get("properties", {}).items() if isinstance(value, dict) else ():
        own = schemas.resolved(part, root, "")
        if schemas.type_of(own) == "string" and not own.keys() & {"enum", "const", "format", "pattern"}:
            yield value, name
        elif name in value:
            yield from _texts(value[name], part, root, depth + 1)


def source(app: str, requests: list[Request]) -> Iterator[str]:
    """Defines `send`."""
    first, *others = requests
    given = "".join(f", {name}={value!r}" for name, value in first.arguments.items())
    if others:
        routes = ", ".join(f"{other.method.upper()} {other.path!r}" for other in others)
        yield f"# These also take a text: {routes}."
    yield "def send(message):"
    yield '    """One request to the app, in this process. Correct any value that says "example"."""'
    yield f"    with TestClient({app}) as client:"
    yield f"        response = client.{first.method}({first.path!r}{given.replace(repr(_SLOT), 'message')})"
    yield "    if response.is_error:"
    yield '        return {"error": f"{response.status_code}: {response.text}"}'
    yield '    is_json = response.headers.get("content-type") == "application/json"'
    yield "    return response.json() if is_json else response.text"
