"""Names the place in the user's code that reads the clock or entropy, with no path and no line number."""

from __future__ import annotations

import functools
import linecache
import re
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from types import CodeType, FrameType

from replay.world.frames import REPLAY, TOOLING, USER, is_user_file, package_of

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
_READ = r"[\w.]*(?:now|time|time_ns)\([^()]*\)"
_ASSIGNED = re.compile(rf"\s*([\w.]+) = {_READ}(?: \+ .*)?\s*$")
_SECONDS = re.compile(r"\b(?:time|time_ns|timestamp)\(\)")
_QUOTE = re.compile("[\"']")
_DEEPEST = 25


@dataclass(frozen=True, slots=True)
class Site:
    function: str
    line: str
    """A hash of its text."""
    helper: str
    """The library function that did the reading, if the user's code didn't."""
    filename: str
    measures: bool = False
    """Going by its text, it reads the clock for a duration or a deadline, not to tell the time."""

    def key(self, kind: str) -> str:
        return f"{kind}|{self.function}|{self.line}|{self.helper}"


def locate(frame: FrameType | None) -> tuple[Site, int] | None:
    """The site on whose behalf this frame reads, and a hash of the line that called it."""
    helper = ""
    for _ in range(_DEEPEST):
        if frame is None:
            break
        code = frame.f_code
        package = package_of(code.co_filename)
        if package in _MACHINERY:
            break
        if code.co_name == "__init__" and (package == "pydantic" or code.co_filename.startswith("<string")):
            model = type(frame.f_locals.get("self"))
            filename = getattr(sys.modules.get(model.__module__), "__file__", None) or "<string>"
            if not is_user_file(filename):
                break
            return Site(model.__name__, "default", helper, filename), 0
        if package == USER:
            return _site(code, code.co_filename, frame.f_lasti, helper), _caller(frame.f_back)
        if not helper and package not in ("random", "uuid", "pydantic"):
            helper = f"{package}.{code.co_name}"
        frame = frame.f_back
    return None


def _caller(frame: FrameType | None) -> int:
    if frame is None or package_of(frame.f_code.co_filename) != USER:
        return 0
    return int(_site(frame.f_code, frame.f_code.co_filename, frame.f_lasti, "").line, 16)


@functools.lru_cache(maxsize=4096)
def _site(code: CodeType, filename: str, offset: int, helper: str) -> Site:
    number = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    linecache.checkcache(filename)
    # Python 3.12 inlines comprehensions, so their names must not show.
    names = [name for name in code.co_qualname.split(".") if not name.startswith("<")]
    line = linecache.getline(filename, number or 0)
    return Site(names[-1] if names else "", _digest(line), helper, filename, _measures(code, line))


def _measures(code: CodeType, line: str) -> bool:
    if _SECONDS.search(line) and not _QUOTE.search(line):
        return True
    subject, text = _READ, line
    if assigned := _ASSIGNED.match(line):
        subject = rf"(?<![\w.]){re.escape(assigned[1])}\b"
        numbers = {number for _, _, number in code.co_lines() if number}
        text = "".join(linecache.getline(code.co_filename, number) for number in numbers)
    return bool(re.search(rf"{subject} [-<>]=? (?![\w.]*timedelta)| [-<>]=? {subject}", text))


def _digest(line: str) -> str:
    return f"{zlib.crc32(_LAYOUT.sub('', line).encode(errors='replace')):08x}"


@functools.lru_cache(maxsize=1024)
def former_keys(site: Site, kind: str, stored: Iterable[str]) -> tuple[str, ...]:
    """The stored keys that this site may have had before its line was edited or its function renamed.

    A key whose line is still in the file belongs to that line: a retry's jitter must not take its readings.
    """
    lines = linecache.getlines(site.filename)
    digests = {_digest(line) for line in lines}
    defined = set(re.findall(r"\b(?:def|class) (\w+)", "".join(lines)))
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
