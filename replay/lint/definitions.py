"""The rules on what a tool's description and parameters, and the system prompt, tell the model."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from replay.calls import ToolSpec
from replay.calls.results import as_json
from replay.calls.schemas import Schema, resolved, type_of
from replay.errors import did_you_mean
from replay.lint.language import can_judge, name_words, word_set
from replay.lint.subjects import Remark, Subject

_WHEN = re.compile(
    r"\b(?:when(?:ever)?|useful|helpful|ideal for|best for|good for|suitable for|intended for|instead of"
    r"|(?:use[ds]?|call(?:ed)?|invoke|run)(?: (?:this|it|me))?(?: tool| function)?"
    r"(?: only| first| always)?,? (?:for|to|if|before|after|once|as|on|in|with|at|first|last)"
    r"|(?:if|after|before|once|in case) (?:the |a )?(?:user|customer|you|someone|asked|they|caller)"
    r"|(?:always|only|never|do not|don't|must|should) (?:be )?(?:use|call)\w*|(?:use|call) this"
    r"|for (?:any )?(?:questions?|requests?|queries)|(?:before|after) (?:\w+ing|\w+_\w+))\b"
    r"|때|경우|[으하되이다라]면[ ,]|려면|[가-힣]면 .{0,40}(?:사용|호출|쓰|쓴|씁)"
    r"|(?:[전후뒤]에|[ 요청문의]시에?|먼저|반드시)[ ,]"
    r"|(?:[에데]|위해|용도로)만? ?(?:사용|호출|쓰|쓴|씁|이용)",
    re.I,
)
_FOR_DEVELOPERS = re.compile(
    r"(?-i:\b(?:GET|POST|PUT|PATCH|DELETE) /\S*|\bSELECT\b.{1,80}\bFROM \w+|\b(?:TODO|FIXME|XXX)\b)"
    r"|/api/\S+|:(?:param|rtype|type|raises)\b[ \w]*:|@(?:param|returns?|throws)\b"
    r"|\b(?:wrapper (?:for|around|of|over)|(?:thin|api) wrapper|wraps (?:the|a)\b|(?:helper|utility) "
    r"(?:function|method|class)|internal (?:use|helper|function|method|api|endpoint)"
    r"|implemented (?:in|with|using)"
    r"|(?:calls?|hits?|invokes?|queries) (?:the|our) [\w/. -]{1,40} (?:endpoint|microservice|backend)"
    r"|(?:queries|from|in) the \w+_\w+ table"
    r"|returns? (?:a |an )?(?:python |pandas )?(?:dict|dataframe|tuple)\b"
    r"|(?:list|dict|optional)\[\w+|thread-safe|refactor\w*|see \w+\.py)"
    r"|(?-i:\b[A-Z]\w+(?:Service|Repository|Client|Controller|Manager|DAO)\.\w+|\b\w+(?:DTO|Dto)\b)"
    r"|\b(?:via|using|through|from|in|against) (?:the |an? |our )?(?:sqlalchemy|orm|postgres\w*|mysql|sqlite"
    r"|redis|mongo\w*|elasticsearch|dynamodb|grpc|graphql|rest api)\b"
    r"|\b(?:executes?|runs?|performs?) an? (?:sql |db |database )?query (?:against|on) the \w+ table"
    r"|쿼리를? ?실행|API ?를? ?호출|(?:DB|디비)에서|JSON ?(?:을|으로)? ?(?:반환|리턴)"
    r"|래퍼|래핑|헬퍼|유틸(?:리티)? ?함수|내부 ?(?:함수|API|용)|엔드포인트를? ?호출"
    r"|테이블(?:을|에서) ?(?:조회|쿼리|조인)"
    r"|(?:dict|딕셔너리|튜플)[를로을]? ?(?:반환|리턴)",
    re.I,
)
# A tool that takes SQL or a path has to show the model some.
_TAKES_CODE = word_set("sql http api endpoint url request code python shell bash database db todo grep")

_IDENTIFIER = re.compile(r"(?<![A-Za-z0-9_./{$<@-])[a-z][a-z0-9]*(?:(?:_[a-z0-9]+)+|(?:[A-Z][a-z0-9]+)+)")
_QUOTED_TOOL = re.compile(r"[`'\"]([A-Za-z][\w-]*)[`'\"](?= tool\b| 도구)")
_CALLED_BEFORE = re.compile(r"\b(?:call(?:ing)?|invoke|tool)(?: the)?:? [`'\"*]*$", re.I)
_CALLED_AFTER = re.compile(r"[`'\"*]*(?:\(\))?(?: ?(?:tool\b|도구|툴)|[을를]? ?호출)", re.I)
_NOT_A_TOOL_AFTER = re.compile(
    r"[A-Za-z0-9_/=>}]|\.\w"
    r"|[`'\"*]* ?(?:field|param|argument|column|key|table|flag|value|variable|필드|값|인자)"
)
_ABSENT_BEFORE = re.compile(r"\b(?:no|not|never|don't) (?:\w+ ){0,2}[`'\"*]*$", re.I)
_ABSENT_AFTER = re.compile(r"[^,.]{0,16}(?:not available|unavailable|removed|deprecated|없|지 마|금지)")
_ILLUSTRATIONS = re.compile(r"```.*?```|^\W*(?:examples?|예시)\W*$.*?(?=^#|\Z)", re.I | re.M | re.S)
_TOOLS_IN_TEXT = re.compile(r"^Action(?: Input)?:|<(?:tool_call|function_calls?|tools)>", re.M)
"""The agent offers its tools in the prompt itself, and parses the model's text for calls."""
_FIELD_ENDINGS = word_set("id date time in out at result amount price status query type name reason count")
_VERBS = word_set(
    "get fetch search find lookup list check create delete remove update send cancel book refund calculate "
    "retrieve submit escalate transfer track add"
)
_PROVIDER_TOOLS = word_set(
    "web_search web_fetch code_execution code_interpreter file_search tool_search image_generation bash "
    "computer memory str_replace_based_edit_tool str_replace_editor apply_patch shell local_shell"
)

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


def is_output_tool(name: str) -> bool:
    """A framework offers it, and makes the model call it, to get a structured answer."""
    return name.startswith("final_result")


def says_when(description: str) -> bool:
    return _WHEN.search(" ".join(description.split())) is not None


def no_when_to_use(subject: Subject) -> Iterator[Remark]:
    for tool in subject.tools:
        if tool.name in _PROVIDER_TOOLS and not tool.description and not tool.schema.get("properties"):
            continue  # The provider defines it, and the model knows it.
        if not tool.description.strip():
            yield Remark(tool.name, "It has no description.")
        elif (
            can_judge(tool.description) and not says_when(tool.description) and not is_output_tool(tool.name)
        ):
            yield Remark(tool.name, "Its description doesn't say when to use it:", tool.description)


def developer_description(subject: Subject) -> Iterator[Remark]:
    for tool in subject.tools:
        properties = tool.schema.get("properties")
        names = [tool.name, *(properties if isinstance(properties, dict) else ())]
        takes_code = any(_TAKES_CODE.intersection(name_words(name)) for name in names)
        if can_judge(tool.description) and not (takes_code and says_when(tool.description)):
            found = _FOR_DEVELOPERS.search(tool.description)
            if found:
                yield Remark(tool.name, "Its description speaks of how it is built:", found[0])


def tool_not_offered(subject: Subject) -> Iterator[Remark]:
    tools = subject.tools
    offered = [tool.name for tool in tools]
    # A name that a schema or a result holds is a parameter, a choice or a field.
    data = " ".join(
        [*(as_json(tool.schema) for tool in tools), *(t.result.text[:20_000] for t in subject.told)]
    )
    for prompt in subject.prompts:
        if not tools and _TOOLS_IN_TEXT.search(prompt):
            continue
        for sentence in re.split(r"(?<=[.!?])\s+|\n", _ILLUSTRATIONS.sub("", prompt)):
            for name in _named_tools(sentence):
                known = name in _PROVIDER_TOOLS or any(other.endswith(name) for other in offered)
                if (
                    not known
                    and name not in (subject.used or ())
                    and not re.search(f"[\"']{name}[\"']", data)
                ):
                    hint = did_you_mean(name, offered)
                    yield Remark(name, f"The system prompt names it, but it is not offered.{hint}")


def _named_tools(sentence: str) -> Iterator[str]:
    yield from _QUOTED_TOOL.findall(sentence)
    for found in _IDENTIFIER.finditer(sentence):
        before, after = sentence[max(0, found.start() - 30) : found.start()], sentence[found.end() :][:30]
        if _NOT_A_TOOL_AFTER.match(after) or _ABSENT_BEFORE.search(before) or _ABSENT_AFTER.match(after):
            continue
        words = name_words(found[0])
        is_action = words[0] in _VERBS and words[-1] not in _FIELD_ENDINGS
        if is_action or _CALLED_BEFORE.search(before) or _CALLED_AFTER.match(after):
            yield found[0]


# Parameters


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
