"""Another recorder's file as a cassette: its syntax and its layout are found from its content."""

from __future__ import annotations

import contextlib
import datetime
import email.utils
import re
import tomllib
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from replay.calls import header
from replay.cassette import exact_json, limits
from replay.cassette.entries import Cassette, HttpEntry
from replay.cassette.files import StrPath
from replay.cassette.foreign import bodies, layouts, safe_yaml
from replay.cassette.limits import Unusable, check_size, damaged, too_deep
from replay.cassette.parts import SharedBody
from replay.cassette.sharing import Pool
from replay.errors import CassetteError
from replay.http import codings

LAYOUTS = (
    "vcrpy's YAML and JSON, pydantic-ai's parsed_body YAML, LangChain's .yaml.gz, "
    "cassetter's YAML and TOML, and the Anthropic SDK's JSON snapshots"
)

_MENTIONS_CALLS = re.compile(rb"""\b(?:interactions|requests?)["']?(?:[ \t]*+[:=]|\]\])""")
_TOML = re.compile(rb"(?:\s|#[^\n]*+)*+(?:\[\[interactions\]\]|(?:version|interactions)[ \t]*+=)")
_JSON = re.compile(rb"\s*+[\[{]")
_CASSETTER_STATUS = re.compile(rb"\n    status: [0-9]")
_NAMES_SHOWN = 5


def read(path: StrPath, data: bytes) -> Cassette | None:
    """None if it is no cassette that we know. What it gives is not redacted."""
    try:
        return _read(data)
    except RecursionError:
        raise CassetteError(f"{path} {too_deep()}") from None
    except Unusable as error:
        raise CassetteError(f"{path} {error}") from None


def cassette_of(found: list[Any]) -> Cassette:
    """From maps that each hold a request and a response, in any of the layouts."""
    pool = Pool()
    entries = []
    size_bytes = 0
    for number, interaction in enumerate(found, 1):
        try:
            request, reply, exact = layouts.exchange(interaction)
            urlsplit(request.url)
        except ValueError as error:
            raise damaged(f"interaction {number} is not valid ({error})") from None
        size_bytes += len(request.body) + sum(len(chunk.data) for chunk in reply.chunks)
        check_size(size_bytes, "its decompressed size")
        entries.append(HttpEntry(None, pool.store(request, exact=exact), reply))
    return Cassette(tuple(entries), recorded_at_s=_recorded_at_s(found, entries), source=_traffic(entries))


def _read(data: bytes) -> Cassette | None:
    if data.startswith(codings.GZIP_MAGIC):
        try:
            data = bodies.decompressed("gzip", data)
        except codings.Undecodable as error:
            raise damaged(f"it can't be decompressed ({error})") from None
    try:
        data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Unusable(
            "is not a cassette, or is damaged, or is text in another encoding than UTF-8. Save it as UTF-8, "
            f"or restore it from version control. Besides its own, replay reads {LAYOUTS}."
        ) from None
    data = limits.tidied(data)
    limits.refuse_placeholder(data)
    syntax = "TOML" if _TOML.match(data) else "JSON" if _JSON.match(data) else "YAML"
    # Only in TOML can a recorded body hold such marks at the start of a line.
    if syntax != "TOML":
        limits.refuse_conflict(data)
    if not _MENTIONS_CALLS.search(data):
        return None
    try:
        document = _parse(data, syntax)
        found = layouts.interactions(document)
    except ValueError as error:
        limits.refuse_conflict(data)
        raise Unusable(
            f"is damaged, or is not a cassette: as {syntax}, it is not valid ({str(error)[:200]}). "
            f"Besides its own, the layouts that replay reads are {LAYOUTS}. "
            "Check the path, or restore the file from version control."
        ) from None
    if found is None:
        return None
    cassette = cassette_of(found)
    layout = f"{layouts.recorder(document, found)} {syntax}"
    metadata = document.get("metadata") if isinstance(document, dict) else None
    return Cassette(
        cassette.entries,
        recorded_at_s=cassette.recorded_at_s,
        source=f"a {layout} cassette of {cassette.source}",
        layout=layout,
        metadata=_plain_or_nothing(metadata),
    )


def _parse(data: bytes, syntax: str) -> Any:
    if syntax == "TOML":
        return tomllib.loads(data.decode())
    if syntax == "JSON":
        return exact_json.loads(data)
    return safe_yaml.load(data, version_1_2=_CASSETTER_STATUS.search(data) is not None)


def _plain_or_nothing(metadata: Any) -> dict[str, Any]:
    with contextlib.suppress(Unusable):
        if isinstance(metadata, dict):
            return dict(exact_json.plain(metadata))
    return {}


def _recorded_at_s(found: list[Any], entries: list[HttpEntry]) -> float:
    for interaction, entry in zip(found, entries, strict=True):
        for parse, value in (
            (datetime.datetime.fromisoformat, interaction.get("recorded_at")),
            (email.utils.parsedate_to_datetime, header(entry.reply.headers, "date")),
        ):
            with contextlib.suppress(ValueError, OverflowError):
                moment = parse(str(value))
                if 1970 < moment.year < 9999:
                    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    return 0.0


def _traffic(entries: list[HttpEntry]) -> str:
    hosts = _listed(urlsplit(entry.request.url).hostname for entry in entries)
    sent = [entry.request.load_json for entry in entries]
    models = _listed(body.fields.get("model") for body in sent if isinstance(body, SharedBody))
    return (f"calls to {hosts}" if hosts else "no calls to a host") + (f" ({models})" if models else "")


def _listed(names: Iterable[object]) -> str:
    distinct = list(dict.fromkeys(name for name in names if isinstance(name, str) and name))
    return ", ".join(distinct[:_NAMES_SHOWN]) + (" and more" if len(distinct) > _NAMES_SHOWN else "")
