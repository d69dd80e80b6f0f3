"""Every rule with its name and its fix, and running them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from replay.errors import UsageError, did_you_mean
from replay.lint import definitions, results, toolset
from replay.lint.subjects import Remark, Subject
from replay.trace.lines import printable, shortened

_QUOTED_CHARS = 100

_Find = Callable[[Sequence[Subject]], Iterator[tuple[Subject, Remark]]]


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    summary: str
    fix: str
    find: _Find = field(repr=False)


@dataclass(frozen=True, slots=True)
class Problem:
    """Its texts are redacted, and safe for a terminal."""

    rule: str
    tool: str
    message: str
    fix: str
    subjects: tuple[str, ...]
    """The names of those in which it was found."""

    def __str__(self) -> str:
        return f"{self.rule}: {self.tool}: {self.message}\n  Fix: {self.fix}"


def _rule(find: Callable[[Subject], Iterator[Remark]], summary: str, fix: str) -> Rule:
    return Rule(find.__name__, summary, fix, lambda all_: ((one, said) for one in all_ for said in find(one)))


_RULES = (
    _rule(
        definitions.no_when_to_use,
        "a description that doesn't say when to use the tool",
        'Say which requests it is for: "Use when the user asks about price or stock."',
    ),
    _rule(
        definitions.developer_description,
        "a description that is written for developers",
        "Say what the tool does for the user and what it returns. Move the rest to a comment.",
    ),
    _rule(
        definitions.undescribed_parameter,
        "a parameter with no description",
        "Say what each value means and where the model gets it, with an example.",
    ),
    _rule(
        definitions.choices_without_enum,
        "fixed choices with no enum",
        'List them under "enum" in the schema, or annotate the parameter with Literal[...].',
    ),
    _rule(
        definitions.date_without_format,
        "a date with no format",
        'Add "format": "date" to the schema, or write YYYY-MM-DD in the description.',
    ),
    _rule(
        definitions.too_many_required,
        "a long list of parameters, all required",
        "Give defaults to those that the user may not know, or the model will invent them.",
    ),
    _rule(
        toolset.overlapping_tools,
        "two tools that the model can't tell apart",
        "Merge them, or name each in the other's description and say when to prefer it.",
    ),
    _rule(
        definitions.tool_not_offered,
        "a tool named in the system prompt that isn't offered",
        "Offer the tool, or correct the prompt.",
    ),
    Rule(
        "unused_tool",
        "a tool that no recording of the suite uses",
        "Add a scenario that needs it, or stop offering it: it costs tokens in every request.",
        toolset.unused_tools,
    ),
    Rule(
        "dangerous_without_approval",
        "a dangerous-looking tool with no approval",
        'Ask a person first, and list both: replay.tool(..., effect="dangerous") and replay.approval(...). '
        "If the user confirms in the chat, say so in the description.",
        toolset.dangerous_without_approval,
    ),
    _rule(
        results.error_without_next_step,
        "an error message that gives the model no next step",
        'Say what to do: "No order A17. Ask the user for the number, or call get_my_orders."',
    ),
    _rule(
        results.swallowed_error,
        "a tool whose except returns an empty value",
        "Let the exception through, or return an error that says what failed and what to do next.",
    ),
    _rule(
        results.bare_empty_result,
        "an empty result with no word on whether to stop",
        'Say what it means: "No product matches. Do not search again; tell the user."',
    ),
    _rule(
        results.nested_result,
        "a result that is deeply nested JSON",
        "Return only the fields that the model needs, in a flat object.",
    ),
    _rule(
        results.json_in_string,
        "a result with JSON inside a string",
        "Parse the inner JSON, and encode the result once.",
    ),
)
RULES = {rule.name: rule for rule in _RULES}

_ONCE_PER_TOOL = ("error_without_next_step", "bare_empty_result", "nested_result", "json_in_string")
"""A tool may have returned hundreds of results, and one fix mends them all."""


def problems(subjects: Iterable[Subject], disable: Iterable[str] = ()) -> list[Problem]:
    """Each problem once, however many subjects have it. `disable` holds `RULE` or `RULE:TOOL`."""
    off = {_switch(text) for text in disable}
    suite = list(subjects)
    found: dict[tuple[str, ...], Problem] = {}
    for rule in _RULES:
        for subject, remark in () if (rule.name, "") in off else rule.find(suite):
            if (rule.name, remark.tool) in off:
                continue
            tool, message = printable(subject.scrub(remark.tool)), _message(subject, remark)
            key = (rule.name, tool, "" if rule.name in _ONCE_PER_TOOL else message)
            problem = found.setdefault(key, Problem(rule.name, tool, message, rule.fix, ()))
            if (name := printable(subject.name)) not in problem.subjects:
                found[key] = replace(problem, subjects=(*problem.subjects, name))
    return list(found.values())


def _switch(text: str) -> tuple[str, str]:
    rule, _, tool = text.partition(":")
    name = rule.strip().replace("-", "_")
    if name not in RULES:
        raise UsageError(
            f"There is no lint rule {rule!r}.{did_you_mean(name, RULES)} Rules: {', '.join(RULES)}."
        )
    return name, tool.strip()


def _message(subject: Subject, remark: Remark) -> str:
    quote = shortened(" ".join(subject.scrub(remark.quote).split()), _QUOTED_CHARS)
    return printable(f"{subject.scrub(remark.message)} {quote}".rstrip())
