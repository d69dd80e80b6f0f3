"""Where the secrets are in one text, given those that are known by their value."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, quote_plus

import orjson

from replay.errors import UsageError
from replay.redaction import shapes
from replay.redaction.edits import PLACEHOLDER, Edit, merged, outside, placeholder, shifted
from replay.redaction.names import (
    MIN_SECRET_CHARS,
    environment_secrets,
    is_distinctive,
    named_values,
    names_a_secret,
)

JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_JSON_TOKEN = re.compile(JSON_STRING.pattern + r"|-?\d[\d.eE+-]*+")
_JSON_START = re.compile(r"\s*+[{\[]")
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")
_NEEDLESS_ESCAPE = re.compile(r"\\(?:/|u00[2-7])")
_BLOB = re.compile(r"(?:data:[\w/+.-]++;base64,)?[A-Za-z0-9+/_-]{200,}+=*+")
_SHORTEST_NAMED = 8
_NAMES_OF_A_PAIR = frozenset({"name", "key", "parameterkey"})
_VALUES_OF_A_PAIR = frozenset({"value", "parametervalue"})
_MAX_NESTING = 4


class Scanner:
    def __init__(self, extra: Sequence[str | re.Pattern[str]]) -> None:
        self.version = 0
        """Changes when a secret is learned: what was found clean before that may not be."""
        self.known = Known()
        self.sent_in_headers: set[str] = set()
        """Credentials, also those that are too like a word to be replaced everywhere."""
        self._patterns: list[re.Pattern[str]] = []
        self._environment: tuple[str, ...] = ()
        for item in [extra] if isinstance(extra, str | re.Pattern) else extra:
            if isinstance(item, re.Pattern) and isinstance(item.pattern, str):
                self._patterns.append(item)
            elif isinstance(item, str):
                self._add(item, "custom")
            elif item is not None:  # What os.environ.get gives where a replay runs without the secret.
                raise UsageError(
                    f"redact holds an item of the class {type(item).__name__}. Give each secret as a "
                    "string, or a pattern for text as re.compile(r'...')."
                )
        self.has_extra = bool(self.version or self._patterns)

    def read_environment(self) -> None:
        secrets = environment_secrets()
        if secrets is not self._environment:
            for secret in secrets:
                self._add(secret, "env")
            self._environment = secrets

    def learn(self, secret: str, kind: str) -> None:
        """From now on it is replaced wherever it appears."""
        if is_distinctive(secret):
            self._add(secret, kind)

    def _add(self, secret: str, kind: str) -> None:
        if secret and not self.known.placeholder_of(secret):
            self.known.add(secret, placeholder(kind))
            self.version += 1

    def suspects(self, raw: str) -> bool:
        """False only if nothing in it is a secret, whether it is read as it stands or as JSON."""
        return bool(self._patterns or self.in_plain(raw) or _hides_text(raw))

    def in_text(self, text: str, nesting: int = 0) -> list[Edit]:
        """If the text is JSON, the edits leave it valid."""
        if len(text) < 6 and not self.has_extra:
            return []
        edits = self.in_plain(text)
        closer_look = edits or self._patterns or _hides_text(text)
        if closer_look and nesting < _MAX_NESTING and is_json(text):
            return self.in_json(text, nesting + 1)
        return edits

    def in_json(self, raw: str, nesting: int = 0) -> list[Edit]:
        """Of valid JSON, or of a part of it that begins and ends outside any string."""
        while True:
            version = self.version
            edits = list(self._in_tokens(raw, nesting))
            if version == self.version:
                return edits

    def _in_tokens(self, raw: str, nesting: int) -> Iterator[Edit]:
        name, name_end, paired = "", -1, ""
        for match in _JSON_TOKEN.finditer(raw):
            token = match[0]
            if token[0] != '"':
                if self.has_extra and (found := self.in_plain(token)):
                    yield Edit(*match.span(), f'"{found[0].text}"')
                continue
            value = json.loads(token) if "\\" in token else token[1:-1]
            if raw[name_end : match.start()].strip() != ":":
                name = ""
            if edits := self.in_field(field_name(name, paired), value, nesting):
                yield from shifted(in_token(token, edits), match.start())
            paired = value if is_pairs_name(name) else paired
            name, name_end = value, match.end()

    def in_field(self, name: str, value: str, nesting: int = 0) -> list[Edit]:
        """Of a string that is stored under a name."""
        if len(value) >= _SHORTEST_NAMED and len(name) <= 64 and names_a_secret(name):
            # Read as one text, so that a dict and its JSON in a later prompt lose the same characters.
            prefix, token = f'{name}": ', json.dumps(value, ensure_ascii=False)
            self._learn_named(prefix + token)
        return self.in_text(value, nesting)

    def in_plain(self, text: str) -> list[Edit]:
        edits, bearers = shapes.keys(text) if len(text) >= MIN_SECRET_CHARS else ([], [])
        for start, end, _ in bearers:
            self.learn(text[start:end], "token")
        named = self._learn_named(text) if len(text) > _SHORTEST_NAMED else []
        edits += [*self.known.found_in(text), *bearers, *named]
        if "?" in text or "@" in text:
            edits += shapes.in_urls(text)
        edits += self._by_patterns(text)
        if "\\" in text and (self.known.may_be_escaped or self._patterns):
            view = Unescaped(text)
            edits += view.as_written([*self.known.found_in(view.text), *self._by_patterns(view.text)])
        if not edits:
            return edits
        done = [match.span() for match in PLACEHOLDER.finditer(text)]
        return list(outside(merged(edits), done))

    def _learn_named(self, text: str) -> list[Edit]:
        named = list(named_values(text))
        for start, end, _ in named:
            self.learn(Unescaped(text[start:end]).text, "token")
        return named

    def _by_patterns(self, text: str) -> Iterator[Edit]:
        # Any short pattern occurs by chance somewhere inside an image or a signature.
        blob = self._patterns and _BLOB.fullmatch(text)
        for pattern in self._patterns:
            for match in [pattern.fullmatch(text)] if blob else pattern.finditer(text):
                if match and match[0]:
                    yield Edit(*match.span(), placeholder("custom"))


def is_pairs_name(key: object) -> bool:
    """As in `{"name": "DB_PASSWORD", "value": ...}`."""
    return isinstance(key, str) and len(key) < 16 and key.lower() in _NAMES_OF_A_PAIR


def field_name(key: str, paired: str) -> str:
    """`paired`: what the member beside it that `is_pairs_name` holds."""
    return paired if paired and len(key) < 16 and key.lower() in _VALUES_OF_A_PAIR else key


def in_token(token: str, edits: Sequence[Edit]) -> list[Edit]:
    """Edits of a JSON string's value, as edits of the string as it is written, quotes included."""
    places, growth = [], [1]
    for escape in _ESCAPE.finditer(token):
        places.append(escape.start() - growth[-1])
        growth.append(growth[-1] + len(escape[0]) - 1)
    return [
        Edit(
            start + growth[bisect_left(places, start)],
            end + growth[bisect_left(places, end)],
            json.dumps(new)[1:-1],
        )
        for start, end, new in edits
    ]


def is_json(text: str) -> bool:
    if not _JSON_START.match(text):
        return False
    try:
        orjson.loads(text)
    except ValueError:
        try:
            json.loads(text, parse_int=str)  # It also takes NaN and lone surrogates.
        except (ValueError, RecursionError):
            return False
    return True


def _hides_text(raw: str) -> bool:
    """Some writers of JSON escape ordinary characters, so a secret shows only once it is parsed."""
    return "\\" in raw and _NEEDLESS_ESCAPE.search(raw) is not None


# Secrets that are known by their value, found however they are quoted or escaped

_ANY_ESCAPE = re.compile(
    r"\\++(?:u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\++u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
    r"|(?P<code>u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U000[0-9a-fA-F]{5})|(?P<char>.?))",
    re.DOTALL,
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_NEVER_ESCAPED = re.compile(r"[\w.%+-]*", re.ASCII)
_SEARCHED_SINGLY = 200
_PREFIX_CHARS = 8


class Unescaped:
    """A text with its backslash escapes undone, however many times JSON or `repr` has doubled them."""

    def __init__(self, text: str) -> None:
        self._places: list[int] = []
        self._lost = [0]
        self.text = _ANY_ESCAPE.sub(self._undo, text)

    def _undo(self, escape: re.Match[str]) -> str:
        if escape["high"]:
            char = bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
        elif escape["code"]:
            char = chr(int(escape["code"][1:], 16))
        else:
            char = _CONTROLS.get(escape["char"], escape["char"])
        self._places.append(escape.start() - self._lost[-1])
        self._lost.append(self._lost[-1] + len(escape[0]) - len(char))
        return char

    def as_written(self, edits: Iterable[Edit]) -> Iterator[Edit]:
        for start, end, new in edits:
            first, last = (at + self._lost[bisect_left(self._places, at)] for at in (start, end))
            yield Edit(first, last, new)


class Known:
    """It only grows, so one thread may search while another adds."""

    def __init__(self) -> None:
        self.may_be_escaped = False
        self._placeholders: dict[str, str] = {}
        self._first: list[str] = []
        self._lengths: dict[str, tuple[int, ...]] = {}
        """Of the later ones, by how they begin: one pass finds them all, however many they are."""

    def placeholder_of(self, secret: str) -> str | None:
        return self._placeholders.get(secret)

    def add(self, secret: str, placeholder: str) -> None:
        self.may_be_escaped |= not _NEVER_ESCAPED.fullmatch(secret)
        for spelling in _spellings(secret):
            if spelling and spelling not in self._placeholders:
                self._placeholders[spelling] = placeholder
                if len(self._first) < _SEARCHED_SINGLY or len(spelling) < _PREFIX_CHARS:
                    self._first.append(spelling)
                else:
                    prefix = spelling[:_PREFIX_CHARS]
                    self._lengths[prefix] = tuple({*self._lengths.get(prefix, ()), len(spelling)})

    def found_in(self, text: str) -> Iterator[Edit]:
        for spelling in self._first:
            at = text.find(spelling)
            while at >= 0:
                yield Edit(at, at + len(spelling), self._placeholders[spelling])
                at = text.find(spelling, at + len(spelling))
        for at in range(len(text) if self._lengths else 0):
            for length in self._lengths.get(text[at : at + _PREFIX_CHARS], ()):
                if at + length <= len(text) and (new := self._placeholders.get(text[at : at + length])):
                    yield Edit(at, at + length, new)


def _spellings(secret: str) -> list[str]:
    """As it stands, in a URL, and as `Unescaped` reads it: as text, and in the `repr` of bytes."""
    data = secret.encode("utf-8", "surrogatepass")
    quoted = quote(data, safe="")
    in_lower_case = re.sub("%[0-9A-F]{2}", lambda match: match[0].lower(), quoted)
    unescaped = [Unescaped(text).text for text in (secret, data.decode("latin-1"))]
    return [secret, quoted, in_lower_case, quote(data), quote_plus(data), *unescaped]
