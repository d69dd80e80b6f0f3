"""Values of the standard library that hold no other object: text, numbers, times, paths and addresses."""

from __future__ import annotations

import base64
import ipaddress
import os
import pathlib
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from replay.calls import Value
from replay.values.classes import imported
from replay.values.plain import TAG

_SURROGATE = re.compile("([\ud800-\udfff])")
_MICROSECOND = timedelta(microseconds=1)
_FRACTION_DIGITS = 50_000
"""Reducing a fraction takes time that grows with the square of its digits."""

_AS_TEXT: dict[str, type] = {
    "float": float,
    "decimal": Decimal,
    "uuid": UUID,
    "ipv4_address": ipaddress.IPv4Address,
    "ipv6_address": ipaddress.IPv6Address,
    "ipv4_network": ipaddress.IPv4Network,
    "ipv6_network": ipaddress.IPv6Network,
    "ipv4_interface": ipaddress.IPv4Interface,
    "ipv6_interface": ipaddress.IPv6Interface,
}
_PATHS: dict[str, type] = {
    "pure_posix_path": pathlib.PurePosixPath,
    "pure_windows_path": pathlib.PureWindowsPath,
    "posix_path": pathlib.PurePosixPath if os.name == "nt" else pathlib.PosixPath,
    "windows_path": pathlib.WindowsPath if os.name == "nt" else pathlib.PureWindowsPath,
}


def write_text(text: str) -> Value:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            # The rest stays readable, so that it can be reviewed and redacted.
            parts = _SURROGATE.split(text)
            return {
                TAG: "str",
                "parts": [ord(part) if n % 2 else part for n, part in enumerate(parts) if part],
            }
    return text


def _read_text(stored: Value) -> str:
    if type(stored) is str:
        return stored
    return "".join([part if type(part) is str else chr(part) for part in stored["parts"]])


def write_bytes(data: bytes, kind: str = "bytes") -> Value:
    if b"\0" not in data:
        try:
            return {TAG: kind, "text": data.decode()}
        except UnicodeDecodeError:
            pass
    return {TAG: kind, "base64": base64.b64encode(data).decode()}


def read_bytes(stored: Value) -> bytes:
    return (
        str.encode(stored["text"]) if "text" in stored else base64.b64decode(stored["base64"], validate=True)
    )


def _write_moment(kind: str, moment: datetime | time) -> Value:
    stored: dict[str, Value] = {TAG: kind, "text": moment.replace(tzinfo=None).isoformat()}
    if moment.tzinfo is not None:
        stored["zone"] = _write_zone(moment.tzinfo, moment.utcoffset(), moment.tzname())
    if moment.fold:
        stored["fold"] = 1
    return stored


def _read_moment(cls: type[datetime] | type[time], stored: Value) -> datetime | time:
    zone = _read_zone(stored["zone"]) if "zone" in stored else None
    return cls.fromisoformat(stored["text"]).replace(tzinfo=zone, fold=stored.get("fold", 0))


def _write_zone(zone: tzinfo, offset: timedelta | None, name: str | None) -> Value:
    stored: dict[str, Value] = {TAG: "zone", "offset_us": (offset or timedelta()) // _MICROSECOND}
    library = type(zone).__module__.partition(".")[0]
    if key := getattr(zone, "key", None) or getattr(zone, "zone", None):
        stored["key"] = str(key)
    if name is not None and (type(zone) is not timezone or len(zone.__getinitargs__()) > 1):  # type: ignore[attr-defined]
        stored["name"] = name
    if library in ("pydantic_core", "dateutil", "pytz"):
        stored["class"] = "pytz" if library == "pytz" else type(zone).__name__
    return stored


def _read_zone(stored: Value) -> tzinfo:
    """The recorded class where it is imported, because its `repr` may be part of the next prompt."""
    offset = stored["offset_us"] * _MICROSECOND
    key, name = stored.get("key"), stored.get("name")
    zone: tzinfo | None = None
    try:
        match stored.get("class"):
            case "TzInfo" if make := imported("pydantic_core", "TzInfo"):
                zone = make(offset.total_seconds())
            case "tzutc" | "tzlocal" as kind if make := imported("dateutil.tz", kind):
                zone = make() if make().utcoffset(datetime(2000, 1, 1)) == offset else None
            case "tzoffset" if make := imported("dateutil.tz", "tzoffset"):
                zone = make(name, offset)
            case "pytz" if key and (make := imported("pytz", "timezone")):
                # pytz has one object for each offset that a place has ever had.
                eras = getattr(make(key), "_tzinfos", {})
                zone = next((eras[era] for era in eras if (era[0], era[2]) == (offset, name)), make(key))
            case None if key:
                zone = ZoneInfo(key)
    except (KeyError, ValueError, TypeError, OSError):
        zone = None  # This machine doesn't know the place; the offset still gives the same instant.
    return zone or (timezone(offset) if name is None else timezone(offset, name))


def _read_fraction(stored: Value) -> Fraction:
    if min(map(len, stored["hex"])) > _FRACTION_DIGITS:
        raise ValueError(f"both of its terms have over {_FRACTION_DIGITS:,} digits")
    return Fraction(*[int(part, 16) for part in stored["hex"]])


def _text_writer(kind: str) -> Callable[[Any], Value]:
    return lambda value: {TAG: kind, "text": write_text(str(value))}


def _text_reader(cls: type) -> Callable[[Value], object]:
    return lambda stored: cls(_read_text(stored["text"]))


WRITERS: dict[type, Callable[[Any], Value]] = {
    **{cls: _text_writer(kind) for kind, cls in _AS_TEXT.items()},
    pathlib.PurePosixPath: _text_writer("pure_posix_path"),
    pathlib.PureWindowsPath: _text_writer("pure_windows_path"),
    pathlib.PosixPath: _text_writer("posix_path"),
    pathlib.WindowsPath: _text_writer("windows_path"),
    # Hexadecimal, because Python refuses to convert more than 4,300 decimal digits.
    int: lambda value: {TAG: "int", "hex": hex(value)},
    Fraction: lambda value: {TAG: "fraction", "hex": [hex(value.numerator), hex(value.denominator)]},
    range: lambda value: {TAG: "range", "hex": [hex(value.start), hex(value.stop), hex(value.step)]},
    complex: lambda value: {TAG: "complex", "real": repr(value.real), "imag": repr(value.imag)},
    bytes: write_bytes,
    bytearray: lambda value: write_bytes(bytes(value), "bytearray"),
    memoryview: lambda value: write_bytes(bytes(value), "memoryview"),
    date: _text_writer("date"),
    datetime: lambda value: _write_moment("datetime", value),
    time: lambda value: _write_moment("time", value),
    timedelta: lambda value: {TAG: "timedelta", "parts": [value.days, value.seconds, value.microseconds]},
    timezone: lambda value: _write_zone(value, value.utcoffset(None), value.tzname(None)),
    ZoneInfo: lambda value: _write_zone(value, None, None),
    type(...): lambda value: {TAG: "ellipsis"},
}

READERS: dict[str, Callable[[Value], object]] = {
    **{kind: _text_reader(cls) for kind, cls in (_AS_TEXT | _PATHS).items()},
    "str": _read_text,
    "int": lambda stored: int(stored["hex"], 16),
    "fraction": _read_fraction,
    "range": lambda stored: range(*[int(part, 16) for part in stored["hex"]]),
    "complex": lambda stored: complex(float(stored["real"]), float(stored["imag"])),
    "bytes": read_bytes,
    "bytearray": lambda stored: bytearray(read_bytes(stored)),
    "memoryview": lambda stored: memoryview(read_bytes(stored)),
    "date": lambda stored: date.fromisoformat(stored["text"]),
    "datetime": lambda stored: _read_moment(datetime, stored),
    "time": lambda stored: _read_moment(time, stored),
    "timedelta": lambda stored: timedelta(*stored["parts"]),
    "zone": _read_zone,
    "ellipsis": lambda stored: ...,
    "handle": lambda stored: "<not stored>",
}
