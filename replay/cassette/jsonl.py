"""The text spelling: one record a line, then a line with their checksum."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from replay.cassette import exact_json
from replay.cassette.from_records import check_version
from replay.cassette.limits import check_size, damaged, too_deep
from replay.cassette.to_records import HEAD, Record

MAGIC = b'{"type":"%b"' % HEAD.encode()

_VERSION = re.compile(re.escape(MAGIC) + rb',"version":(\d{1,9})[,}]')


def write(records: Iterable[Record]) -> bytes:
    lines = b"\n".join([_line(record) for record in records]) + b"\n"
    data = lines + _end(lines) + b"\n"
    check_size(len(data), "its size")
    return data


def read(text: bytes) -> Iterator[Any]:
    """`text` is UTF-8 with LF for line ends."""
    if version := _VERSION.match(text):
        check_version(int(version[1]))
    text = text.rstrip(b"\n")
    last = text.rfind(b"\n") + 1
    if not text.startswith(b'{"type":"end"', last):
        raise damaged("its last line is not the checksum, so it was cut short or changed")
    if text[last:] != _end(memoryview(text)[:last]):
        raise damaged("its checksum is wrong, so it was cut short, edited or merged")
    return (_record(line, number) for number, line in enumerate(text.split(b"\n")[:-1], 1))


def _end(lines: bytes | memoryview) -> bytes:
    return b'{"type":"end","sha256":"%b"}' % hashlib.sha256(lines).hexdigest().encode()


def _line(record: Record) -> bytes:
    if record["type"] == "part":
        return b'{"type":"part","id":%d,"json":%b}' % (record["id"], record["json"])
    if record["type"] == "http":
        request, reply = dict(record["request"]), dict(record["reply"])
        if "body" in request:
            request["body"] = _readable(request["body"])
        if "chunks" in reply:
            reply["chunks"] = [_readable(chunk) for chunk in reply["chunks"]]
        if "for_ever" in reply:
            reply["for_ever"] = reply["for_ever"] | {"chunk": _readable(reply["for_ever"]["chunk"])}
        record = record | {"request": request, "reply": reply}
    return exact_json.dumps(record)


def _readable(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _record(line: bytes, number: int) -> Any:
    try:
        record = exact_json.loads(line)
        if type(record) is dict and record.get("type") == "part" and "json" in record:
            text = exact_json.dumps(exact_json.plain(record["json"]))
            # A copy, because orjson's bytes keep the whole of a buffer that may be many times their size.
            record["json"] = bytes(memoryview(text))
    except RecursionError:
        raise too_deep() from None
    except ValueError:
        raise damaged(f"line {number} is not JSON") from None
    return record
