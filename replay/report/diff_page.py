"""What changed between two cassettes, as a page for a pull request. It needs no script."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from html import escape
from itertools import zip_longest
from string import Template

from replay.report.html import asset, policy
from replay.report.words import count

Section = Sequence[tuple[str, str]]
"""Each line of a conversation, after its site."""

_CONTEXT_LINES = 2
_MOST_WORDS = 2_000
"""Comparing words costs the square of their number, so in a longer change none are marked."""
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)


def matcher(old: Section, new: Section) -> SequenceMatcher[str]:
    before, after = [text for _, text in old], [text for _, text in new]
    return SequenceMatcher(None, before, after, autojunk=len(before) > 2000)


def render(old_name: str, old: Mapping[str, Section], new_name: str, new: Mapping[str, Section]) -> str:
    sections, removed, added = [], 0, 0
    for name in {**old, **new}:
        before, after = old.get(name, ()), new.get(name, ())
        steps = matcher(before, after).get_opcodes()
        changes = [step for step in steps if step[0] != "equal"]
        removed += sum(end - start for _, start, end, _, _ in changes)
        added += sum(end - start for _, _, _, start, end in changes)
        rows = "".join(
            _stretch(before[i:i_end], after[j:j_end], same=kind == "equal")
            for kind, i, i_end, j, j_end in steps
        )
        state = (
            "added" if name not in old else "removed" if name not in new else "changed" if changes else "same"
        )
        sections.append(
            f'<details class="card part {state}"{" open" * bool(changes)}>'
            f'<summary><strong>{escape(name)}</strong> <span class="pill">{state}</span></summary>'
            f"{rows}</details>"
        )
    style = asset("style.css") + asset("diff.css")
    said = (
        f"{count(removed, 'line')} removed, {added:,} added."
        if removed or added
        else "They hold the same conversation."
    )
    return Template(asset("diff.html")).substitute(
        policy=policy(style=style),
        style=style,
        old=escape(old_name),
        new=escape(new_name),
        summary=said,
        sections="\n".join(sections),
    )


def _stretch(old: Section, new: Section, *, same: bool) -> str:
    if not same:
        return "".join(_changed(old, new))
    rows = [_row(site, f'<div class="text same">{_directed(escape(text))}</div>') for site, text in new]
    hidden = rows[_CONTEXT_LINES:-_CONTEXT_LINES]
    if len(hidden) > 1:
        title = f'<summary class="hint">{count(len(hidden), "line")} as before</summary>'
        rows[_CONTEXT_LINES:-_CONTEXT_LINES] = [f"<details>{title}{''.join(hidden)}</details>"]
    return "".join(rows)


def _changed(old: Section, new: Section) -> Iterator[str]:
    for before, after in zip_longest(old, new):
        texts = _marked(before[1], after[1]) if before and after else [escape((before or after)[1])] * 2
        if before:
            yield _row(before[0], f'<div class="text old">{_directed(texts[0])}</div>')
        if after:
            yield _row(after[0], f'<div class="text new">{_directed(texts[1])}</div>')


def _row(site: str, content: str) -> str:
    return f'<div class="change"><code class="hint">{escape(site)}</code>{content}</div>'


def _directed(markup: str) -> str:
    """What follows a line's label, such as `user: `, has a writing direction of its own."""
    label, colon, rest = markup.partition(": ")
    return f"{label}: <bdi>{rest}</bdi>" if colon and "<" not in label else f"<bdi>{markup}</bdi>"


def _marked(old: str, new: str) -> list[str]:
    """Both lines, with the words that differ marked."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    if max(len(before), len(after)) > _MOST_WORDS:
        return [escape(old), escape(new)]
    sides = ["", ""]
    for kind, i, i_end, j, j_end in SequenceMatcher(None, before, after).get_opcodes():
        for side, (tag, words) in enumerate((("del", before[i:i_end]), ("ins", after[j:j_end]))):
            text = escape("".join(words))
            sides[side] += text if kind == "equal" or not text else f"<{tag}>{text}</{tag}>"
    return sides
