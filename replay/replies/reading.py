"""What `replies=` was given, as a script: a list, or a file whose kind is told by its content."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from replay.calls import ModelReply, ToolResult, ToolUse
from replay.calls.results import as_text
from replay.cassette import limits
from replay.cassette.entries import HttpEntry
from replay.cassette.foreign import safe_yaml
from replay.errors import UsageError, did_you_mean
from replay.replies import exchanges, otel
from replay.replies.script import Cue, Script, Unusable

Given = Sequence[Any] | str | os.PathLike[str]

_FIELDS = ("call", "arguments", "result", "error")
_NOT_SPACE = re.compile(r"\S")
_NUMBER_SIGN = re.compile(r"[ \t]+(#(?: ?\d+|[^\s#]{1,12}))")
_ITEM = 'Each is a text, {"call": NAME, "arguments": {...}}, or a list of these for one reply.'
_KINDS = "a list of replies in YAML, a HAR file, or an OpenTelemetry trace in OTLP JSON"


def check(given: object) -> str | None:
    """What is wrong with it, as far as can be told without reading a file."""
    if isinstance(given, str | os.PathLike) and os.fspath(given).strip():
        return None
    if not isinstance(given, list | tuple):
        return f"replies= is {given!r:.80}; give a list of replies, or the path of {_KINDS}."
    try:
        _listed(given)
    except Unusable as problem:
        return f"replies= {problem}"
    return None


def read(given: Given, folders: Sequence[Path]) -> Script:
    """A relative path is looked for in each folder. It may end in `#` and a choice of conversation."""
    if not isinstance(given, str | os.PathLike):
        return _script(_listed(given), "a list in the scenario")
    name = os.fspath(given)
    path, choice = _find(name, folders)
    try:
        cues, kind, others = _in_file(_text_of(path), choice, name.removesuffix(f"#{choice}"))
    except (Unusable, limits.Unusable) as problem:
        raise UsageError(f"{path} {problem}") from None
    return _script(cues, f"{kind} {path.name}", others)


def _script(cues: list[Cue], source: str, others: tuple[HttpEntry, ...] = ()) -> Script:
    said = [(cue.reply.ending, cue.reply.text, cue.reply.tool_uses, cue.results) for cue in cues]
    digest = hashlib.sha256(ascii([said, [entry.reply.body for entry in others]]).encode()).hexdigest()[:16]
    return Script(tuple(cues), f"scripted replies, from {source}", digest, others)


def _find(name: str, folders: Sequence[Path]) -> tuple[Path, str]:
    file, _, choice = name.rpartition("#")
    for each, its_choice in ((name, ""), (file, choice)):
        for folder in folders if each else ():
            if os.path.isfile(path := folder / os.path.expanduser(each)):
                return path, its_choice
    wanted = folders[0] / (file or name)
    near = did_you_mean(wanted.name, os.listdir(wanted.parent) if os.path.isdir(wanted.parent) else ())
    raise UsageError(
        f"replies= names the file {file or name!r:.200}, which is not in {folders[0]}.{near} Give the path "
        "from the scenario's file or from the project's root. For a single reply, give a list of one text."
    )


def _text_of(path: Path) -> str:
    try:
        if path.stat().st_size > limits.MAX_BYTES:
            raise Unusable(f"is over the limit of {limits.MAX_BYTES // 2**20} MiB. Export one conversation.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Unusable(f"can't be read: {error.strerror}. Check its permissions.") from None
    except UnicodeError:
        raise Unusable(f"is not UTF-8 text. Save it in that encoding, unzipped, as {_KINDS}.") from None


def _in_file(text: str, choice: str, file: str) -> tuple[list[Cue], str, tuple[HttpEntry, ...]]:
    documents = _documents(text)
    match documents:
        case [{"log": {"entries": list(entries)}}]:
            cues, others = exchanges.from_har(entries, choice, file)
            return cues, "the HAR file", others
        case [list(items)] if choice:
            raise Unusable(f"is a list of replies, so there is nothing to choose. Leave #{choice} out.")
        case [list(items)]:
            return _listed(items), "the file", ()
        case [] | [None]:
            raise Unusable(f"is empty. It should be {_KINDS}.")
    if all(isinstance(each, dict) and each.keys() & otel.KEYS for each in documents):
        return otel.from_trace(documents, choice, file), "the trace", ()
    raise Unusable(f"is none of these: {_KINDS}. In a list, a dash goes before each reply.")


def _documents(text: str) -> list[Any]:
    try:
        return list(_json_documents(text))
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("{"):
            raise Unusable(f"is not whole JSON: {error}. If it was cut short, export it again.") from None
    try:
        document = safe_yaml.load(text.encode(), version_1_2=True)
    except ValueError as error:
        raise Unusable(
            f"is not YAML: {error}. It should be {_KINDS}. "
            "Indent with spaces, and quote text that holds ': '."
        ) from None
    if isinstance(document, list):
        _refuse_losses(text)
    return [document]


def _json_documents(text: str) -> Iterator[Any]:
    """A collector writes one after another."""
    decoder, at = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, at):
        document, at = decoder.raw_decode(text, start.start())
        yield document


def _refuse_losses(text: str) -> None:
    """YAML would drop these without a word: the rest of "Order #12", a mark, the first of two equal keys."""
    open_: list[list[str | None] | None] = []
    events: Iterator[Any] = yaml.parse(text, yaml.SafeLoader)
    for event in events:
        line, end = event.start_mark.line + 1, event.end_mark.index
        if isinstance(event, yaml.NodeEvent) and open_ and (held := open_[-1]) is not None:
            value = getattr(event, "value", None)
            if len(held) % 2 == 0 and value in held[::2]:
                raise Unusable(
                    f"has {value} twice at line {line}. If a reply starts there, put a dash first."
                )
            held.append(value)
        if isinstance(event, yaml.CollectionStartEvent):
            open_.append([] if isinstance(event, yaml.MappingStartEvent) else None)
        elif isinstance(event, yaml.CollectionEndEvent):
            open_.pop()
        elif isinstance(event, yaml.ScalarEvent) and not event.style:
            cut = _NUMBER_SIGN.match(text, end)
            if lost := (cut and cut[1]) or (event.tag or "").removeprefix("tag:yaml.org,2002:str"):
                raise Unusable(
                    f"has {lost!r} at line {line}, which YAML drops. Put the whole text in quotes."
                )


def _listed(items: Sequence[Any]) -> list[Cue]:
    if not items:
        raise Unusable(f"holds no reply. {_ITEM}")
    return [_cue(f"reply {number}", item) for number, item in enumerate(items, 1)]


def _cue(name: str, item: Any) -> Cue:
    texts, uses, results = [], list[ToolUse](), {}
    for part in item if isinstance(item, list | tuple) and item else [item]:
        if isinstance(part, str):
            texts.append(part)
            continue
        if not isinstance(part, Mapping) or not part.keys() & _FIELDS:
            raise Unusable(f"has {part!r:.80} in {name}. {_ITEM} If that is a text, put it in quotes.")
        if part.keys() & {"result", "error"}:
            told = part.get("error", part.get("result"))
            results[len(uses)] = ToolResult("", as_text(told), "error" in part)
        uses.append(_use(name, part))
    return Cue(name, ModelReply("tools" if uses else "answer", "\n\n".join(texts), tuple(uses)), results)


def _use(name: str, part: Mapping[Any, Any]) -> ToolUse:
    for key in part:
        if key not in _FIELDS:
            near = did_you_mean(str(key), _FIELDS)
            raise Unusable(f"has the field {key!r} in {name}.{near} A call has: {', '.join(_FIELDS)}.")
    tool = getattr(part.get("call"), "__name__", part.get("call"))
    if not isinstance(tool, str) or not tool.strip():
        raise Unusable(f"has a call in {name} that names no tool. {_ITEM}")
    if "result" in part and "error" in part:
        raise Unusable(f"gives {tool} both a result and an error in {name}. Keep one.")
    given = {} if part.get("arguments") is None else part["arguments"]
    try:
        arguments = json.loads(given if isinstance(given, str) else json.dumps(given, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise Unusable(f"gives {tool} the arguments {given!r:.80} in {name}. Give a mapping of JSON values.")
    return ToolUse("", tool.strip(), arguments)
