"""The rules on what a tool's results tell the model: those that were recorded, and those in its source."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator, Sequence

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

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_EMPTY_MAKERS = ("list", "dict", "tuple", "set", "str")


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


# The source of a listed tool


def swallowed_error(subject: Subject) -> Iterator[Remark]:
    for info in subject.listed or ():
        function = _parsed(info.source) if info.kind == "tool" else None
        if function is None:
            continue
        returns_values = any(isinstance(node, ast.Return) and node.value for node in _inside(function.body))
        for handler, after in _handlers(function.body, []):
            value = _empty_value(handler, after, returns_values)
            if value is not None:
                caught = f"except {ast.unparse(handler.type)}" if handler.type else "except"
                yield Remark(
                    info.name, f"`{caught}` returns {value}, so a failure looks like finding nothing."
                )


def _parsed(source: object) -> _Function | None:
    try:
        text = inspect.getsource(source)  # type: ignore[arg-type]
        # Not dedented, since a string inside a method may reach further left than its `def`.
        tree = ast.parse(f"if 1:\n{text}" if text[:1].isspace() else text)
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
    return next((node for node in ast.walk(tree) if isinstance(node, _Function)), None)


def _inside(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Without nested functions, whose returns are not the tool's."""
    for node in nodes:
        if not isinstance(node, _Function | ast.Lambda | ast.ClassDef):
            yield node
            yield from _inside(list(ast.iter_child_nodes(node)))


def _handlers(
    block: list[ast.stmt], after: list[ast.stmt] | None
) -> Iterator[tuple[ast.ExceptHandler, list[ast.stmt] | None]]:
    """Each handler with the statements that run after it; None in a loop, which may try again."""
    for place, node in enumerate(block):
        if isinstance(node, _Function | ast.ClassDef):
            continue
        loops = isinstance(node, ast.For | ast.AsyncFor | ast.While)
        rest = None if after is None or loops else [*block[place + 1 :], *after]
        for handler in getattr(node, "handlers", ()):
            yield handler, rest
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for part in ("body", "orelse", "finalbody"):
                yield from _handlers(getattr(holder, part, []), rest)


def _empty_value(
    handler: ast.ExceptHandler, after: list[ast.stmt] | None, returns_values: bool
) -> str | None:
    for node in _inside(handler.body):
        if isinstance(node, ast.Return) and _is_empty(node.value):
            return ast.unparse(node.value) if node.value else "None"
    assigned: dict[str, ast.expr] = {}
    for step in [*handler.body, *(after or ())]:
        if isinstance(step, ast.Assign) and isinstance(step.targets[0], ast.Name):
            assigned[step.targets[0].id] = step.value
        elif isinstance(step, ast.Return):
            value = (
                assigned.get(step.value.id, step.value) if isinstance(step.value, ast.Name) else step.value
            )
            return (ast.unparse(value) if value else "None") if _is_empty(value) else None
        elif not isinstance(step, ast.Pass | ast.Expr):
            return None
    return "None" if after is not None and returns_values else None


def _is_empty(node: ast.expr | None) -> bool:
    if node is None:
        return True
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func)
        if name in ("json.dumps", "dumps", "str") and node.args:
            return _is_empty(node.args[0])
        return name in _EMPTY_MAKERS and not node.args and not node.keywords
    try:
        return is_empty(ast.literal_eval(node))
    except (ValueError, TypeError):
        return False
