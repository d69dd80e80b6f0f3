"""The rules on what a tool's results tell the model."""

from __future__ import annotations

import re
from collections.abc import Iterator

from replay.calls.results import is_empty, looks_failed, parse_text
from replay.lint.language import can_judge
from replay.lint.subjects import Remark, Subject

_DEEP_OBJECTS = 4
_NEXT_STEP = re.compile(
    r"\b(?:try|retry|retryable|please|instead|should|must|do not|don't|expected|did you mean|make sure"
    r"|(?:valid|available|allowed|supported|known)(?: \w+)?(?::| are\b)|one of|next[_ ]?steps?|hint"
    r"|suggest\w*|retry[_-]after|no need)"
    r"|(?:^|[.;:,!\"'(—–-] ?|\b(?:and|or|then|so) )(?:use|ask|tell|call|check|give|provide|pass|stop|wait"
    r"|contact|inform|say|offer|choose|pick|specify|fix|correct|verify|report|let|explain|apologi[sz]e"
    r"|search (?:for|with|by|again)"
    r"|look up|answer|broaden|escalate|continue|proceed) (?!failed|timed|error)"
    r"|세요|십시오|주세요|바랍니다|[해어아여]야|하라|해라|말 것|할 것|재시도|다시 |대신",
    re.I,
)
_FINAL = re.compile(r"\b(?:stop|final|definitive|exhaustive|does not (?:exist|sell|carry))\b|중단|그만", re.I)
_ON_EMPTY = re.compile(r"empty|no (?:results?|match)|nothing|none (?:is|are)|없으면|없을|빈 |비어", re.I)
_CODE_ONLY = re.compile(r"(?:[\w.]*(?:error|exception)\W*)?[A-Za-z0-9_.-]*\W*", re.I | re.A)
_PROSE_KEYS = re.compile(r"^(?!.*(?:query|keyword|term|name|city|input|\bq$))", re.I)
"""Any but those that echo what was asked, which may be in any language."""
_ADVICE_KEYS = re.compile(
    r"""["'](?:hint|suggestions?|next_?steps?|action|advice|guidance)["']: ?["'\[][^"'\]]"""
)


def error_without_next_step(subject: Subject) -> Iterator[Remark]:
    for tool, result in subject.told:
        text = result.text[:4000]
        if not result.is_error and not looks_failed(result.text):
            continue
        # A record whose status is "failed" is an answer about a payment or a job, not the tool's failure.
        if not result.is_error and text.lstrip()[:1] == "{" and not re.search(r"(?i)error|false", text):
            continue
        if _is_readable(text) and not _NEXT_STEP.search(text) and not _ADVICE_KEYS.search(text):
            yield Remark(tool, "Its error gives the model no next step:", text or '""')


def bare_empty_result(subject: Subject) -> Iterator[Remark]:
    descriptions = {tool.name: tool.description for tool in subject.tools}
    writes = {info.name for info in subject.listed or () if info.effect not in (None, "read")}
    for tool, result in subject.told:
        text, description = result.text, descriptions.get(tool, "")
        if result.is_error or result.has_media or tool in writes or not is_empty(text):
            continue
        if text.strip() in ("", "None", "null") and not _is_lookup(tool):
            continue  # An action that returns nothing has not failed to find anything.
        explained = any(_ON_EMPTY.search(said) for said in (description, *subject.prompts))
        advised = _NEXT_STEP.search(text) or _FINAL.search(text) or _ADVICE_KEYS.search(text)
        if _is_readable(text) and not advised and not explained:
            yield Remark(tool, "It found nothing, and doesn't say whether to stop:", text.strip() or '""')


def nested_result(subject: Subject) -> Iterator[Remark]:
    for tool, result in subject.told:
        depth, path = max(
            ((depth, path) for path, depth, _ in _walk(parse_text(result.text))), default=(0, "")
        )
        if depth >= _DEEP_OBJECTS:
            yield Remark(tool, f"Its result is {depth} objects deep, at", path)


def json_in_string(subject: Subject) -> Iterator[Remark]:
    for tool, result in subject.told:
        for path, _, value in _walk(parse_text(result.text)):
            if isinstance(value, str) and '"' in value and isinstance(parse_text(value), dict | list):
                if path:
                    yield Remark(tool, "Its result holds JSON inside a string, at", path)
                else:
                    yield Remark(tool, "Its result is JSON that was encoded twice.")
                break


def _walk(value: object) -> Iterator[tuple[str, int, object]]:
    """Each part with its path, and the number of objects around it."""
    waiting: list[tuple[str, int, object]] = [("", 0, value)]
    while waiting:
        path, depth, value = part = waiting.pop()
        yield part
        if isinstance(value, dict):
            waiting += [(f"{path}.{key}".lstrip("."), depth + 1, item) for key, item in value.items()]
        elif isinstance(value, list | tuple):
            waiting += [(f"{path}[]", depth, item) for item in value[:100]]


def _is_lookup(name: str) -> bool:
    return re.search(r"(?i)search|find|get|list|look|query|fetch|retriev|check|read", name) is not None


def _is_readable(text: str) -> bool:
    """Its prose is English or Korean, or it has none: a bare code gives no advice in any language."""
    leaves = [
        value
        for path, _, value in _walk(parse_text(text))
        if isinstance(value, str) and (not path or _PROSE_KEYS.search(path))
    ]
    return all(_CODE_ONLY.fullmatch(leaf.strip()) or can_judge(leaf.replace("'", " ")) for leaf in leaves)
