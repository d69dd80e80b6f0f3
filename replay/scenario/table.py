"""A regression set in a YAML file: a list of rows, each the fields of one scenario that are plain text."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from replay.errors import UsageError, did_you_mean

_TEXTS = ("name", "input", "description")
_LISTS = ("turns", "expect_tools", "success_criteria", "known")
_NAME_LISTS = ("expect_tools", "known")
_NUMBER_SIGN = re.compile(r"[ \t]+(#(?: ?\d+|[^\s#]{1,12}))")
_MARK = re.compile(r"!(?!!str\b)\S{0,12}|&\S+")
"""A tag, or an anchor."""
_EXAMPLE = "\n- input: Show me my orders.\n  expect_tools: [get_my_orders]"


class _Mistake(Exception):
    def __init__(self, node: yaml.Node, message: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {message}")


def read_rows(path: Path) -> list[tuple[int, dict[str, Any]]]:
    """Each row with its line. Read as nodes: `no` and `1.10` stay text, and a doubled key is seen."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if not _is_blank(node)]
        rows = [(row.start_mark.line + 1, _row(row, text)) for node in documents for row in _rows(node)]
    except OSError as error:
        raise UsageError(f"The table {path} can't be read: {error.strerror}. Check its path.") from None
    except UnicodeError:
        raise UsageError(f"The table {path} is not UTF-8. Save it in that encoding.") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise UsageError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: this is not YAML: "
            f"{getattr(error, 'problem', None) or error}. Indent with spaces, and quote text that holds ': '."
        ) from None
    except _Mistake as mistake:
        raise UsageError(f"{path}, {mistake}") from None
    if not rows:
        raise UsageError(f"The table {path} has no row. Write each as:{_EXAMPLE}")
    return rows


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag.endswith(":null")


def _rows(document: yaml.Node) -> list[yaml.Node]:
    if not isinstance(document, yaml.SequenceNode):
        raise _Mistake(document, f"a table is a list, with a dash before each row:{_EXAMPLE}")
    return [row for row in document.value if not _is_blank(row)]


def _row(node: yaml.Node, source: str) -> dict[str, Any]:
    if not isinstance(node, yaml.MappingNode):
        raise _Mistake(node, f"a row names its fields:{_EXAMPLE}")
    row: dict[str, Any] = {}
    seen = set()
    for key, value in node.value:
        name = _text(key, "a field's name").strip().lower().replace("-", "_")
        if name not in (*_TEXTS, *_LISTS):
            near = did_you_mean(name, (*_TEXTS, *_LISTS))
            raise _Mistake(
                key, f"a row has no field {name!r}.{near} Fields: {', '.join((*_TEXTS, *_LISTS))}."
            )
        if name in seen:
            raise _Mistake(key, f"this row has {name} twice. If a new row starts here, put a dash before it.")
        seen.add(name)
        if name not in _NAME_LISTS:
            for item in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                _check_as_typed(item, source)
        if not _is_blank(value):
            row[name] = _text(value, name) if name in _TEXTS else _list(value, name)
    if not row.keys() & {"input", "turns", "description"}:
        raise _Mistake(node, "this row has no input, turns or description. Give it one, or remove its dash.")
    return row


def _text(node: yaml.Node, name: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _Mistake(node, f"{name} must be text. Put it in quotes.")
    try:
        # JSON spells an emoji as two escapes, which the YAML reader leaves apart.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise _Mistake(
            node, f"{name} holds half of an escaped character. Type the character itself."
        ) from None


def _check_as_typed(node: yaml.Node, source: str) -> None:
    """Refuses unquoted text of which YAML would silently drop a part."""
    if not isinstance(node, yaml.ScalarNode) or node.style:
        return
    if cut := _NUMBER_SIGN.match(source, node.end_mark.index):
        raise _Mistake(
            node,
            f"YAML takes {cut[1]!r} for the start of a comment, and drops it. Put the whole text in quotes. "
            "If it is a comment, begin it with '# ' and a word.",
        )
    mark = _MARK.match(source, node.start_mark.index)
    if mark and (mark[0].startswith("!") or f"*{mark[0][1:]}" not in source):
        raise _Mistake(
            node, f"YAML takes {mark[0]!r} for a mark, and drops it. Put the whole text in quotes."
        )


def _list(node: yaml.Node, name: str) -> list[str]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    texts = [_text(item, f"each of {name}") for item in items]
    if name in _NAME_LISTS:
        return [word for text in texts for word in re.split(r"[\s,]+", text) if word]
    return texts
