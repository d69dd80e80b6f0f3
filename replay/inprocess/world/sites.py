"""Names the place in the user's code that reads the clock or entropy, with no path and no line number."""

from __future__ import annotations

import functools
import linecache
import re
import sys
import zlib
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType

from replay.code.frames import REPLAY, TOOLING, USER, is_stdlib_file, is_user_file, package_of

_MACHINERY = (
    TOOLING
    | {REPLAY, "logging", "asyncio", "threading", "concurrent", "tempfile", "importlib", "http", "ssl"}
    | {"socketserver", "anthropic", "openai", "botocore", "boto3", "google", "litellm", "mcp", "agents"}
    | {"httpx", "httpx2", "httpcore", "httpcore2", "requests", "urllib3", "aiohttp", "anyio", "vcr"}
    | {"langchain", "langchain_core", "langchain_anthropic", "langchain_openai", "langgraph", "langsmith"}
    | {"pydantic_ai", "pydantic_graph", "opentelemetry", "logfire", "structlog", "loguru", "sentry_sdk"}
    | {"rich", "tqdm", "stamina", "tenacity", "backoff"}
)
"""What these read is for their own use. Any other library is taken to read on behalf of its caller."""
_LAYOUT = re.compile(r"""\s#.*|[\s"',()]""")
_DEFINED = re.compile(r"^[ \t]*(?:async +def|def|class) +(\w+)", re.MULTILINE)
_DEEPEST = 25


@dataclass(frozen=True, slots=True)
class Site:
    function: str
    line: str
    """A hash of its text."""
    helper: str
    """The library function that did the reading, if the user's code didn't."""
    filename: str

    def key(self, kind: str) -> str:
        return f"{kind}|{self.function}|{self.line}|{self.helper}"


def locate(
    frame: FrameType | None, kind: str, stored: Container[str], *, has_helpers: bool
) -> tuple[Site, int] | None:
    """The site on whose behalf this frame reads, and a hash of the line that called it.

    That is the innermost of the user's lines, unless the cassette has the reading under another line on the
    way: a package may be known as the user's in the recording and not in the replay, or the other way round.
    Only a key that names a helper can be that of a line further out.
    """
    users: tuple[Site, int] | None = None
    for site, caller, is_users in _lines_outwards(frame):
        if site.key(kind) in stored:
            return site, caller
        if is_users and users is None:
            users = site, caller
            if not has_helpers:
                break
    return users


def _lines_outwards(frame: FrameType | None) -> Iterator[tuple[Site, int, bool]]:
    helper = ""
    for _ in range(_DEEPEST):
        if frame is None:
            return
        code = frame.f_code
        package = package_of(code.co_filename)
        if package in _MACHINERY:
            return
        if code.co_name == "__init__" and (package == "pydantic" or code.co_filename.startswith("<string")):
            model = type(frame.f_locals.get("self"))
            filename = getattr(sys.modules.get(model.__module__), "__file__", None) or "<string>"
            yield Site(model.__name__, "default", helper, filename), 0, is_user_file(filename)
            return
        if package not in ("random", "uuid", "pydantic"):
            if not is_stdlib_file(code.co_filename):
                site = _site(code, code.co_filename, frame.f_lasti, helper)
                yield site, _caller(frame.f_back, package), package == USER
            if package == USER:
                package = str(frame.f_globals.get("__name__")).partition(".")[0]
            helper = helper or f"{package}.{code.co_name}"
        frame = frame.f_back


def _caller(frame: FrameType | None, package: str) -> int:
    if frame is None or package_of(frame.f_code.co_filename) not in (USER, package):
        return 0
    return int(_site(frame.f_code, frame.f_code.co_filename, frame.f_lasti, "").line, 16)


@functools.lru_cache(maxsize=4096)
def _site(code: CodeType, filename: str, offset: int, helper: str) -> Site:
    number = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    linecache.checkcache(filename)
    # Python 3.12 inlines comprehensions, so their names must not show.
    names = [name for name in code.co_qualname.split(".") if not name.startswith("<")]
    return Site(
        names[-1] if names else "", _digest(linecache.getline(filename, number or 0)), helper, filename
    )


def _digest(line: str) -> str:
    return f"{zlib.crc32(_LAYOUT.sub('', line).encode(errors='replace')):08x}"


@functools.lru_cache(maxsize=1024)
def former_keys(site: Site, kind: str, stored: Iterable[str]) -> tuple[str, ...]:
    """The stored keys that this site may have had before its line was edited or its function renamed.

    A key whose line is still in the file belongs to that line: a retry's jitter must not take its readings.
    """
    lines = linecache.getlines(site.filename)
    digests = {_digest(line) for line in lines}
    defined = set(_DEFINED.findall("".join(lines)))
    found = []
    for key in stored:
        parts = key.split("|")
        if len(parts) != 4 or parts[0] != kind:
            continue
        _, function, line, helper = parts
        if function == site.function and line == site.line:
            matches = bool(helper and site.helper)  # Another version of the same library.
            matches = matches and helper.partition(".")[0] == site.helper.partition(".")[0]
        elif function == site.function:
            matches = helper == site.helper and line not in digests
        else:
            matches = helper == site.helper and line == site.line and function not in defined
        if matches:
            found.append(key)
    return tuple(found)
