"""The rules on a set of tools: those that overlap, go unused, or need an approval."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from replay.calls import ToolSpec
from replay.lint.definitions import is_output_tool, says_when
from replay.lint.language import can_judge, content_words, name_words, word_set
from replay.lint.subjects import Remark, Subject

_SYNONYMS = {
    word: group.split()[0]
    for group in (
        "search find query lookup look 검색 찾는다 찾습니다",
        "get fetch retrieve read load show return 조회 가져온다 가져옵니다",
        "create add make new 생성",
        "delete remove erase 삭제",
        "product item 상품 제품",
        "update edit modify change 수정 변경",
    )
    for word in group.split()
}
_VAGUE = word_set("info information data detail tool up v 1 2 3")
_ALIKE = 0.7
_RELATED = 0.3

_DANGEROUS = word_set(
    "delete drop destroy erase purge wipe truncate terminate revoke refund pay charge transfer withdraw "
    "purchase buy sell deploy shutdown kill ban 삭제 환불 결제 송금"
)
_DANGEROUS_PAIRS = (
    (word_set("cancel close remove"), word_set("order subscription account booking reservation user file")),
    (word_set("send make process issue execute"), word_set("payment money refund transfer trade fund")),
    (word_set("run execute exec"), word_set("shell command bash")),
)
_HARMLESS = word_set(
    "get list search find check read lookup look fetch show view preview estimate calculate is can "
    "validate describe explain policy status history request draft quote 조회"
)
_DOES_HARM = re.compile(
    r"irreversibl|can(?:not|'t) be undone|permanently (?:delet|remov|eras)|되돌릴 수 없|영구.{0,3}삭제", re.I
)
_ASKS_FIRST = re.compile(
    r"approv|confirm(?!ation (?:n|c|e|id))|consent|permission|승인|동의|허락|확인(?:을 받|받| ?후|한 [뒤후])",
    re.I,
)
_ASKS_NOBODY = re.compile(
    r"(?:without|no) (?:\w+ ){0,2}(?:approv|confirm)|(?:승인|확인) ?없이 (?:바로|즉시)", re.I
)


def overlapping_tools(subject: Subject) -> Iterator[Remark]:
    for offer in subject.offers:
        reported: set[str] = set()  # Ten tools that are alike make nine problems, not forty-five.
        words = [
            (tool, _meaning(name_words(tool.name)), _meaning(content_words(tool.description)))
            for tool in offer
        ]
        for (first, first_name, first_text), (second, second_name, second_text) in combinations(words, 2):
            shared = len(first_text & second_text) / (len(first_text | second_text) or 1)
            if first_name and first_name == second_name:
                told_apart = says_when(first.description) and says_when(second.description)
                overlap = shared >= _RELATED or not told_apart
            else:
                # "Start a server" and "Stop a server" differ in just the word by which their names do.
                overlap = shared >= _ALIKE and not (first_name ^ second_name) & (first_text ^ second_text)
                overlap = overlap and (shared == 1 or bool(first_name & second_name - {"get"}))
            if first.name == second.name:
                yield Remark(first.name, "It is offered twice.")
            elif overlap and second.name not in reported and _are_comparable(first, second):
                reported.add(second.name)
                yield Remark(first.name, f"Nothing tells the model when to use it and when {second.name}.")


def _meaning(words: Sequence[str] | set[str]) -> set[str]:
    return {_SYNONYMS.get(word, word) for word in words} - _VAGUE


def _are_comparable(first: ToolSpec, second: ToolSpec) -> bool:
    for tool, other in ((first, second), (second, first)):
        if re.search(rf"(?<![A-Za-z_]){re.escape(other.name)}(?![A-Za-z0-9_])", tool.description) and (
            len(name_words(other.name)) > 1 or says_when(tool.description)
        ):
            return False
    return all(not tool.description.strip() or can_judge(tool.description) for tool in (first, second))


def unused_tools(subjects: Sequence[Subject]) -> Iterator[tuple[Subject, Remark]]:
    """One run is no suite, and a scenario that is not recorded yet may use any tool that it lists."""
    ran = [subject for subject in subjects if subject.used is not None]
    used = {name for subject in ran for name in subject.used or ()}
    used.update(info.name for subject in subjects if subject.used is None for info in subject.listed or ())
    for subject in ran if len(ran) > 1 else ():
        for tool in subject.tools:
            if tool.name not in used and not is_output_tool(tool.name):
                yield subject, Remark(tool.name, f"It is offered, but none of {len(ran)} recordings uses it.")


def dangerous_without_approval(subjects: Sequence[Subject]) -> Iterator[tuple[Subject, Remark]]:
    """Most recordings only offer the tool. One that shows its approval speaks for them all."""
    approved = {name for subject in subjects for name in subject.approved}
    return ((subject, remark) for subject in subjects for remark in _unapproved(subject, approved))


def _unapproved(subject: Subject, approved: set[str]) -> Iterator[Remark]:
    declared = {info.name: info.effect for info in subject.listed or () if info.kind == "tool"}
    has_approval = any(info.kind == "approval" for info in subject.listed or ())
    offered = {tool.name: tool for tool in subject.tools}
    for name in {**offered, **declared}:
        tool, effect = offered.get(name, ToolSpec(name, "", {})), declared.get(name)
        if effect == "dangerous":
            if not has_approval:
                yield Remark(name, "It is declared dangerous, but the scenario lists no approval.")
        elif effect in ("read", "local") or name in approved or not _looks_dangerous(tool):
            continue
        elif subject.listed is None and subject.approved:
            continue  # The agent has approvals, and a cassette can't show which other tools they guard.
        elif not _asks_first(tool, subject):
            yield Remark(name, "It looks dangerous, and nothing shows that a person approves it first.")


def _looks_dangerous(tool: ToolSpec) -> bool:
    words = name_words(tool.name)
    if _HARMLESS.intersection(words) or words[:2] == ["transfer", "to"]:  # a hand-off to another agent
        return False
    paired = any(
        verbs.intersection(words) and things.intersection(words) for verbs, things in _DANGEROUS_PAIRS
    )
    return bool(paired or _DANGEROUS.intersection(words) or _DOES_HARM.search(tool.description))


def _asks_first(tool: ToolSpec, subject: Subject) -> bool:
    """Also true if the description is in a language that could say so unnoticed."""
    if tool.description.strip() and not can_judge(tool.description):
        return True
    properties = tool.schema.get("properties")
    texts = [tool.description, *(properties if isinstance(properties, dict) else ())]
    for prompt in subject.prompts:
        lines = re.split(r"(?<=[.!?])\s+|\n", prompt)
        texts += [line for line in lines if tool.name in line or name_words(tool.name)[:1] == _harm_in(line)]
    return any(_ASKS_FIRST.search(text) and not _ASKS_NOBODY.search(text) for text in texts)


def _harm_in(line: str) -> list[str]:
    return [word for word in name_words(line) if word in _DANGEROUS][:1] or [""]
