"""Secrets in parsed JSON and in stored values. What holds none is returned as the same object."""

from __future__ import annotations

from typing import Any

import orjson

from replay.redaction.bodies import in_body
from replay.redaction.edits import apply, apply_to_bytes, placeholder
from replay.redaction.envelope import clean_header, clean_url, learn_headers
from replay.redaction.names import is_token, secrecy
from replay.redaction.scanner import Scanner, field_name, is_pairs_name
from replay.values.plain import BULK_ITEMS, TAG
from replay.values.scalars import read_bytes, write_bytes

_STRUCTURE = frozenset(
    {TAG, "class", "module", "bases", "generic", "library", "factory", "zone", "fold", "maxlen", "status"}
    | {"name", "given", "unset", "hex", "real", "imag"}
)
"""Parts of a stored value that say what it is, not what it holds."""


def clean_data(node: Any, scanner: Scanner, name: str = "") -> Any:
    """`name` is the key that `node` is stored under."""
    if isinstance(node, str):
        return apply(node, scanner.in_field(name, node))
    if isinstance(node, list | tuple):
        if len(node) >= BULK_ITEMS and _is_clean(node, scanner):
            return node
        # A pair is how a header, or an item of a dict with odd keys, is stored.
        key = node[0] if len(node) == 2 and isinstance(node[0], str) else ""
        if key and isinstance(node[1], str) and node[1].isidentifier() and not is_token(node[1]):
            key = ""  # They may as well be two names.
        items = [clean_data(item, scanner, key if number else "") for number, item in enumerate(node)]
        return node if _same(items, node) else items if isinstance(node, list) else tuple(items)
    if isinstance(node, dict):
        return _clean_tagged(node, scanner) if TAG in node else _clean_dict(node, scanner, keys=True)
    if type(node) is int and scanner.has_extra and node.bit_length() <= 64:
        edits = scanner.in_plain(str(node))
        return edits[0].text if edits else node
    return node


def _clean_dict(node: dict[Any, Any], scanner: Scanner, *, keys: bool) -> dict[Any, Any]:
    if len(node) >= BULK_ITEMS and _is_clean(node, scanner):
        return node
    result: dict[Any, Any] = {}
    paired = next((item for key, item in node.items() if type(item) is str and is_pairs_name(key)), "")
    for key, item in node.items():
        new_key = clean_data(key, scanner) if keys and isinstance(key, str) else key
        if new_key is not key and (new_key in result or new_key in node):
            new_key = f"{new_key}#{len(result) + 1}"
        result[new_key] = clean_data(item, scanner, field_name(key, paired) if isinstance(key, str) else "")
    return node if _same(result, node) and _same(result.values(), node.values()) else result


def _clean_tagged(node: dict[str, Any], scanner: Scanner) -> Any:
    kind = node[TAG]
    if kind in ("bytes", "bytearray", "memoryview"):
        try:
            data = read_bytes(node)
        except (KeyError, TypeError, ValueError):
            return _clean_dict(node, scanner, keys=False)
        edits = in_body(data, scanner)
        return write_bytes(apply_to_bytes(data, edits), kind) if edits else node
    if kind == "secret" and node.get("text") != placeholder("secret"):
        scanner.learn(str(node.get("text")), "secret")
        return {TAG: kind, "text": placeholder("secret")}
    result = {}
    for key, item in node.items():
        if key in _STRUCTURE or (key == "parts" and kind == "timedelta"):
            result[key] = item
        elif key == "parts" and isinstance(item, list):
            parts = [clean_data(part, scanner) if isinstance(part, str) else part for part in item]
            result[key] = item if _same(parts, item) else parts
        elif key == "url" and isinstance(item, str):
            result[key] = item if (url := clean_url(item, scanner)) == item else url
        elif key == "headers" and _are_headers(item):
            learn_headers(item, scanner)
            headers = [[name, clean_header(name, value, scanner)] for name, value in item]
            result[key] = item if headers == item else headers
        elif (key, kind) == ("state", "namespace") and "class" in node and isinstance(item, dict):
            # An ordinary object among the arguments may be a client, which holds its credentials.
            hidden = {name: placeholder("token") for name in item if _is_credential(name, item[name])}
            result[key] = _clean_dict(item | hidden if hidden else item, scanner, keys=False)
        elif (key == "state" or (key, kind) == ("items", "namedtuple")) and isinstance(item, dict):
            result[key] = _clean_dict(item, scanner, keys=False)
        else:
            result[key] = clean_data(item, scanner)
    return node if _same(result.values(), node.values()) else result


def _is_credential(attribute: str, value: object) -> bool:
    how = secrecy(attribute)
    return type(value) is str and (how == "sure" or (how == "maybe" and is_token(value)))


def _are_headers(item: object) -> bool:
    return isinstance(item, list) and all(
        isinstance(pair, list) and [type(part) for part in pair] == [str, str] for pair in item
    )


def _is_clean(node: object, scanner: Scanner) -> bool:
    """One scan of its JSON is much quicker than one for each string."""
    try:
        raw = orjson.dumps(node).decode()
    except TypeError:
        return False
    return not (("$" in raw and TAG in raw) or scanner.suspects(raw))


def _same(new: Any, old: Any) -> bool:
    return all(one is other for one, other in zip(new, old, strict=True))
