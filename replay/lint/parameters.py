"""The rules on a tool's parameters."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from replay.calls import ToolSpec
from replay.calls.schemas import Schema, resolved, type_of
from replay.lint.descriptions import is_output_tool
from replay.lint.language import can_judge, name_words, word_set
from replay.lint.subjects import Remark, Subject

_DEEPEST = 4
_LONG_LIST = 6

_ITEM = r"""(?:'[^']{1,30}'|"[^"]{1,30}"|`[^`]{1,30}`|[\w-]{1,30})(?: ?\([^()]{1,30}\)| for \w+)?"""
_LIST = rf"{_ITEM}(?:(?:,? (?:or|또는|혹은) |, ?| ?[|/] ?){_ITEM})+"
_CLOSED = re.compile(
    rf"(?:one of(?: the following| these)?|(?:allowed|valid|possible|accepted|supported) (?:values|options)"
    rf"(?: are)?|options(?: are)?|choices|choose from|가능한 값|허용 값)[: ]+[\[(]?(?P<after>{_LIST})"
    rf"|(?P<before>{_LIST})[)\]]? ?중(?:에서)? ?(?:하나|택|선택)",
    re.I,
)
_LISTED = re.compile(
    rf"(?:^|[:(] ?|either |(?:must|should|can) be |, (?=['\"`])| (?=['\"`]))({_LIST})(?= ?(?:[.;)]|$))", re.I
)
_OPEN = re.compile(
    r"e\.g\.|\b(?:such as|example|like|etc|any|ex)\b|\.\.\.|…|예[:)시를]|예 |(?<![가-힣])등(?![가-힣])", re.I
)
_CHOICE_NAMES = word_set("unit status sort order priority type kind mode level category class direction size")
_KINDS_OF_VALUE = word_set(
    "name id email url path code number address city title phone sku keyword "
    "이름 번호 주소 코드 이메일 상품명"
)

_DATE_NAMES = word_set("date datetime birthday birthdate dob deadline checkin checkout 날짜 일자")
_DATE_WORDS = re.compile(
    r"^(?:\w+ ){0,2}date\b"
    r"|^(?:[가-힣]+ ){0,2}[가-힣]*(?:날짜|일자|생년월일|(?:출발|도착|시작|종료|예약)일)(?![가-힣])",
    re.I,
)
_DATE_FORMAT = re.compile(
    r"yyyy|aaaa|jjjj|\b(?:mm|dd)[-/.](?:mm|dd)|%Y|iso[ -]?(?:8601|format|date|형식)|\biso\b|rfc ?\d|unix"
    r"|epoch|\d{4}[-/.]\d\d?"
    r"|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d{8}|\d년|natural language|any format|free[- ]form|자연어",
    re.I,
)


class _Parameter(NamedTuple):
    path: str
    schema: Schema
    description: str

    @property
    def words(self) -> list[str]:
        return name_words(self.path.rpartition(".")[2])

    @property
    def is_free_text(self) -> bool:
        limits = {"enum", "const", "pattern", "format"}
        return type_of(self.schema) == "string" and not limits & self.schema.keys()


def undescribed_parameter(subject: Subject) -> Iterator[Remark]:
    for tool in subject.tools:
        bare = [
            item.path
            for item in _parameters(tool)
            if not item.description and "." not in item.path and not _in_docstring(item.path, tool)
        ]
        if bare and not is_output_tool(tool.name):
            yield Remark(tool.name, f"No description for: {', '.join(bare)}.")


def choices_without_enum(subject: Subject) -> Iterator[Remark]:
    for tool in subject.tools:
        for item in _parameters(tool):
            if item.is_free_text and (choices := _choices(item)):
                yield Remark(
                    tool.name, f"{item.path} has no enum, but its description lists choices:", choices
                )


def date_without_format(subject: Subject) -> Iterator[Remark]:
    for tool in subject.tools:
        for item in _parameters(tool):
            is_date = _DATE_NAMES & {*item.words[-1:], "".join(item.words)} or item.words[:1] == ["date"]
            if not item.is_free_text or "format" in item.words:
                continue
            if not is_date and not _DATE_WORDS.search(item.description):
                continue
            shown = [item.schema.get(key, "") for key in ("examples", "example", "default")]
            readable = (
                not item.description or can_judge(item.description) or _DATE_WORDS.search(item.description)
            )
            if readable and not _DATE_FORMAT.search(f"{item.description} {tool.description} {shown}"):
                yield Remark(tool.name, f"{item.path} is a date, and nothing says how to write it.")


def too_many_required(subject: Subject) -> Iterator[Remark]:
    for tool in subject.tools:
        root = _plain(tool.schema, tool.schema)
        properties, required = _properties(root), root.get("required")
        if len(properties) < _LONG_LIST or not isinstance(required, list) or is_output_tool(tool.name):
            continue
        # OpenAI's strict mode requires every parameter, and marks the optional ones as nullable.
        if all(name in required and not _is_nullable(schema) for name, schema in properties.items()):
            yield Remark(tool.name, f"All {len(properties)} of its parameters are required.")


def _parameters(tool: ToolSpec) -> Iterator[_Parameter]:
    """Nested ones too. A list stands for its items."""
    waiting = [("", _plain(tool.schema, tool.schema))]
    for prefix, holder in waiting:
        for name, given in _properties(holder).items():
            schema = _plain(given, tool.schema)
            if type_of(schema) == "array":
                items = _plain(schema.get("items"), tool.schema)
                schema = items | {"description": schema.get("description") or items.get("description")}
            text = schema.get("description")
            yield _Parameter(prefix + name, schema, " ".join(text.split()) if isinstance(text, str) else "")
            if prefix.count(".") < _DEEPEST and len(waiting) < 200:
                waiting.append((f"{prefix}{name}.", schema))


def _plain(schema: Any, root: Schema) -> Schema:
    try:
        return resolved(schema, root)
    except TypeError:  # Not a schema, so there is nothing to say of it.
        return {}


def _properties(schema: Schema) -> dict[str, Any]:
    found = schema.get("properties")
    return found if isinstance(found, dict) else {}


def _is_nullable(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    options = schema.get("anyOf")
    return "null" in str(schema.get("type")) or (
        isinstance(options, list) and any(map(_is_nullable, options))
    )


def _in_docstring(name: str, tool: ToolSpec) -> bool:
    """Some frameworks leave a docstring's list of arguments in the description, where the model reads it."""
    entry = rf"^[ \t*-]*(?::param )?`?{re.escape(name)}`?(?: ?\(.*\))? ?[:–-] +\S"
    return re.search(entry, tool.description, re.M) is not None


def _choices(item: _Parameter) -> str:
    text = item.description[:1000]
    if found := _CLOSED.search(text):
        return found["after"] or found["before"]
    if _OPEN.search(text) or _DATE_FORMAT.search(text) or _KINDS_OF_VALUE.intersection(item.words[-1:]):
        return ""
    for listed in _LISTED.findall(text):
        if _KINDS_OF_VALUE.intersection(name_words(listed)):
            continue  # "name or id" tells what to give, not which values there are.
        rest = text.replace(listed, " ")
        prose = re.findall(r"\w+", rest)
        if len(prose) > 1 and not can_judge(rest) and not re.search(r"\bor\b", listed):
            continue  # The rest may say "for example".
        is_choice = re.search(r"\bor\b|또는|혹은", listed) and (prose or "," in listed)
        is_named = _CHOICE_NAMES.intersection([*item.words, *name_words(rest)])
        if is_choice or is_named or re.search(r"\||^['\"`]", listed):
            return str(listed)
    return ""
