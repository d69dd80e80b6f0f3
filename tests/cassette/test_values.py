"""Tool values come back from a file equal, and with their types."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import http
import io
import ipaddress
import json
import math
import pathlib
import re
import sqlite3
import subprocess
import sys
import threading
import time
import types
import urllib.error
import uuid
import zoneinfo
from typing import Generic, NamedTuple, TypeVar

import attrs
import httpx
import pydantic
import pytest
import requests
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import replay
from replay import values
from replay.calls import Hangs, Raised, Returned, Site, Yielded
from replay.cassette import binary, jsonl
from replay.cassette.entries import Cassette, ToolEntry
from replay.cassette.from_records import cassette_of
from replay.cassette.to_records import records_of

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Size(enum.StrEnum):
    BIG = "big"


@dataclasses.dataclass(frozen=True, slots=True)
class Price:
    amount: decimal.Decimal
    currency: str = "EUR"


@dataclasses.dataclass
class Box:
    content: object
    opened: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        self.opened += 1


class Item(pydantic.BaseModel, extra="allow"):
    sku: str = pydantic.Field(alias="SKU")
    seen: dt.datetime | None = None
    link: pydantic.HttpUrl | None = None
    _note: str = "private"

    @pydantic.field_validator("sku")
    @classmethod
    def prefixed(cls, sku):
        return "x" + sku


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


@attrs.frozen
class Parcel:
    weight_g: int = attrs.field(converter=lambda kg: kg * 1000)
    tags: tuple = ()


@attrs.define(slots=False)
class Shelf:
    parcels: list


class Point(NamedTuple):
    x: int
    y: int


class Sku(str):
    pass


class Basket(dict):
    pass


class OutOfStock(LookupError):
    def __init__(self, sku, *, restock):
        super().__init__(f"{sku} is out of stock")
        self.sku, self.restock = sku, restock


@dataclasses.dataclass
class Declined(Exception):
    code: int


def through_files(stored):
    """As each spelling gives it back."""
    records = records_of(Cassette((ToolEntry(Site("tool", 1), "tool", {}, stored),)))
    return [cassette_of(s.read(s.write(records)), "file").entries[0].outcome for s in (binary, jsonl)]


def copies(value):
    return [values.decode(stored) for stored in through_files(values.encode(value, where="lookup"))]


def shape(value):
    """Tells apart what `==` doesn't: 1 and True, 0.0 and -0.0, a list and a tuple, the order of keys."""
    if isinstance(value, dict):
        return type(value), [(shape(key), shape(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(shape(item)) for item in value)
    if isinstance(value, list | tuple | collections.deque):
        return type(value), [shape(item) for item in value]
    if isinstance(value, Box):
        return Box, shape(vars(value))
    return type(value), hex(value) if type(value) is int else repr(value)


any_text = st.text(st.characters(), max_size=12) | st.sampled_from(
    ["$replay", "\ud83d\ude00", "\udc80", "\0"]
)
zones = st.sampled_from([None, dt.UTC, dt.timezone(dt.timedelta(hours=-3.5), "NST")])
hashable = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(),
    any_text,
    st.binary(max_size=12),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.complex_numbers(),
    st.uuids(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
    st.sampled_from([*Colour, Size.BIG, Access.READ | Access.WRITE, Access(0)]),
    st.builds(Price, st.decimals(allow_nan=False)),
)
any_value = st.recursive(
    hashable,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=2).map(lambda items: items * 16),
        st.lists(inner, max_size=4).map(tuple),
        st.dictionaries(any_text, inner, max_size=4),
        st.dictionaries(hashable, inner, max_size=4),
        st.sets(hashable, max_size=4),
        st.frozensets(hashable, max_size=4),
        st.builds(Box, inner),
    ),
    max_leaves=12,
)


@settings(
    derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
@given(any_value)
def test_any_value_comes_back(value):
    assert [shape(copy) for copy in copies(value)] == [shape(value)] * 2


@pytest.mark.parametrize(
    "value",
    [
        pytest.param(10**5000, id="huge-integer"),
        {"z": 1, "a": 2},
        {"$replay": "tuple", "items": [1]},
        [{"$replay": "set"}] * 20,
        [1, True, 1.0, -0.0, math.inf, math.nan, 2**64, None] * 4,
        [uuid.UUID(int=1), dt.date(2026, 1, 2), Size.BIG, (1,)] * 4,
        bytearray(b"\xff\0"),
        range(1, 10, 3),
        re.compile(r"a\d+", re.IGNORECASE),
        time.gmtime(86_400),
        pathlib.Path("/a/b.txt"),
        pathlib.PureWindowsPath("C:/a"),
        ipaddress.ip_network("10.0.0.0/8"),
        dt.datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("America/New_York")),
        collections.OrderedDict(b=1, a=2),
        collections.Counter("abb"),
        collections.deque([1, 2], maxlen=3),
        collections.defaultdict(list, a=[1]),
        types.SimpleNamespace(a=(1,)),
        http.HTTPStatus.NOT_FOUND,
        Point(1, 2),
        Sku("L1"),
        Basket(lamp=1),
        Item(SKU="L1", seen="2026-01-02T03:04:05+09:00", link="https://example.com/a", colour="red"),
        Page[Item](items=[Item(SKU="L1")]),
        pydantic.RootModel[list[int]]([1]),
        Shelf([Parcel(2, ("fragile",))]),
        subprocess.CompletedProcess(["ls"], 0, b"out", b""),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_keeps_its_type_and_how_it_prints(value):
    assert [shape(copy) for copy in copies(value)] == [shape(value)] * 2


def test_database_rows_are_read_by_name_and_by_position():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    row = database.execute("""select 'L1' as sku, 19.5 as "unit price", x'00' as photo""").fetchone()
    database.close()
    for copy in copies(row):
        assert type(copy) is sqlite3.Row
        assert (copy == row, copy["unit price"], copy[0], copy.keys()) == (True, 19.5, "L1", row.keys())


def test_a_model_is_rebuilt_without_its_validators():
    item = Item(SKU="L1")
    item._note = "changed"
    for copy in copies(item):
        assert (copy, copy.sku, copy._note) == (item, "xL1", "changed")
        assert copy.model_dump(exclude_unset=True) == {"sku": "xL1"}


def test_a_stored_value_is_a_snapshot_and_each_copy_is_fresh():
    value = {"rows": [[n] for n in range(20)]}
    stored = values.encode(value, where="lookup")
    value["rows"][0].append("later")
    values.decode(stored)["rows"][1].append("later")
    assert values.decode(stored) == {"rows": [[n] for n in range(20)]}


def raised_by(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (KeyError("sku"), []),
        (ValueError(), []),
        (OutOfStock("L1", restock=dt.date(2026, 3, 1)), ["sku", "restock"]),
        (Declined(51), ["code"]),
        (FileNotFoundError(2, "No such file", "a.txt"), ["errno", "strerror", "filename"]),
        (raised_by(b"\xff".decode), ["object", "start", "reason"]),
        (raised_by(lambda: json.loads("{")), ["pos", "doc"]),
        (raised_by(lambda: compile("1 +", "a.py", "eval")), ["lineno", "filename"]),
        (raised_by(lambda: Item(SKU=1)), ["title"]),
        (subprocess.CalledProcessError(2, ["ls"], b"out"), ["returncode", "cmd", "output"]),
        (ExceptionGroup("two", [KeyError(1), OSError("x")]), ["message"]),
        (SystemExit(3), ["code"]),
    ],
    ids=lambda item: type(item).__name__,
)
def test_an_exception_keeps_its_class_text_and_attributes(error, attributes):
    for copy in copies(error):
        assert (type(copy), str(copy), repr(copy)) == (type(error), str(error), repr(error))
        assert [getattr(copy, name) for name in attributes] == [getattr(error, name) for name in attributes]


def test_an_exception_keeps_its_cause_and_notes_and_survives_a_handle():
    error = RuntimeError("busy")
    error.lock, error.__cause__ = threading.Lock(), KeyError("sku")
    error.add_note("try later")
    for copy in copies(error):
        assert (str(copy), repr(copy.__cause__), copy.__notes__) == ("busy", "KeyError('sku')", ["try later"])


def test_http_errors_keep_their_responses():
    request = httpx.Request("GET", "https://shop.test/a", headers={"authorization": "Bearer hidden"})
    by_httpx = raised_by(httpx.Response(404, json={"error": "gone"}, request=request).raise_for_status)
    response = requests.Response()
    response.status_code, response._content, response.url = 404, b'{"error": "gone"}', "https://shop.test/a"
    for error in (by_httpx, raised_by(response.raise_for_status)):
        assert "hidden" not in repr(values.encode(error, where="lookup"))
        for copy in copies(error):
            assert (type(copy), str(copy)) == (type(error), str(error))
            assert (copy.response.status_code, copy.response.json()) == (404, {"error": "gone"})

    error = urllib.error.HTTPError("https://shop.test/a", 404, "Not Found", {"a": "b"}, io.BytesIO(b"gone"))
    for copy in [*copies(error), error]:
        assert (type(copy), copy.code, copy.headers["a"], copy.read()) == (type(error), 404, "b", b"gone")


def test_an_exception_whose_class_is_not_imported_is_caught_by_its_base():
    stored = values.encode(OutOfStock("L1", restock=None), where="lookup") | {"class": "gone:Sold"}
    error = values.decode(stored)
    assert isinstance(error, LookupError)
    assert (type(error).__name__, str(error), error.sku) == ("Sold", "L1 is out of stock", "L1")


@pytest.mark.parametrize(
    "outcome",
    [Returned((1,)), Hangs(), Yielded((1, b"2"), value=Point(1, 2)), Yielded((), closed_early=True)],
)
def test_outcomes(outcome):
    stored = values.encode_outcome(outcome, where="lookup")
    assert [values.decode_outcome(copy) for copy in through_files(stored)] == [outcome] * 2


def test_raising_is_not_returning_an_exception():
    kinds = [Raised(KeyError(1)), Returned(KeyError(1))]
    again = [values.decode_outcome(values.encode_outcome(kind, where="lookup")) for kind in kinds]
    assert repr(again) == repr(kinds)


def test_an_unstorable_value_names_the_tool_the_path_and_the_codec():
    with pytest.raises(replay.CassetteError) as caught:
        values.encode({"rows": [1, Box(threading.Event())]}, where="lookup")
    for part in ("lookup", "result['rows'][1].content", "threading.Event", "replay.register_codec(Event"):
        assert part in str(caught.value)


def test_cycles_and_deep_nesting_are_refused():
    cycle, deep = [], []
    cycle.append(cycle)
    for _ in range(5000):
        deep = [deep]
    for value, cause in ((cycle, "cycle"), (deep, "nested too deeply")):
        with pytest.raises(replay.CassetteError, match=cause):
            values.encode(value, where="lookup")


def test_a_codec_stores_any_class():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    replay.register_codec(Money, encode=lambda money: money.cents, decode=Money)
    assert [(type(copy[0]), copy[0].cents) for copy in copies([Money(1950)])] == [(Money, 1950)] * 2
    with pytest.raises(replay.CassetteError, match=r"register_codec\(Coin"):
        values.decode({"$replay": "codec", "class": "shop:Coin", "data": 1})
    with pytest.raises(replay.UsageError, match="takes a class"):
        replay.register_codec(Money(1), encode=str, decode=str)


ENDLESS = {"$replay": "range", "hex": ["0x0", hex(2**40), "0x1"]}


@pytest.mark.parametrize(
    "stored",
    [
        *({"$replay": kind, "items": ENDLESS, "maxlen": 0} for kind in ("set", "tuple", "counter", "deque")),
        {"$replay": "frozenset", "items": {"$replay": "ipv6_network", "text": "::/0"}},
        *({"$replay": kind, "data": ENDLESS} for kind in ("pattern", "struct_time", "process", "row")),
        {"$replay": "fraction", "hex": ["f" * 10**6, "e" * 10**6]},
    ],
    ids=lambda stored: stored["$replay"],
)
def test_a_few_bytes_that_stand_for_endless_work_are_refused(stored):
    with pytest.raises(replay.CassetteError):
        values.decode(stored)


def test_damage_at_every_level_is_read_once():
    stored = ENDLESS
    for _ in range(40):
        stored = {"$replay": "set", "items": [[stored]]}
    assert repr(values.decode_loosely(stored)) == "[[" * 40 + f"range(0, {2**40})" + "]]" * 40
    error = {"$replay": "exception", "class": "builtins:KeyError", "text": "gone", "args": ENDLESS}
    assert str(values.decode(error)) == "gone"


def test_handles_are_left_out_of_arguments():
    arguments = {"sku": "L1", "db": threading.Lock(), "context": Box(threading.Lock()), "count": 2}
    assert list(values.encode_arguments(arguments, where="lookup").items()) == [("sku", "L1"), ("count", 2)]


def test_a_field_gained_since_the_recording_takes_its_default_or_is_named():
    stored = values.encode(Price(decimal.Decimal(1), "USD"), where="lookup")
    assert values.decode(stored | {"state": {"amount": 1}}) == Price(1, "EUR")
    with pytest.raises(replay.CassetteError, match="before it had the field 'amount'"):
        values.decode(stored | {"state": {"currency": "USD"}})


@pytest.mark.parametrize("kind", ["dataclass", "model", "enum", "subclass", "namedtuple", "url", "attrs"])
@pytest.mark.parametrize("name", ["this:s", "subprocess:Popen"])
def test_a_file_can_import_nothing_and_build_no_other_class(kind, name):
    with pytest.raises(replay.CassetteError, match="imports nothing"):
        values.decode({"$replay": kind, "class": name, "state": {}, "items": {}, "text": ""})
    assert "this" not in sys.modules


@pytest.mark.parametrize("kind", ["int", "datetime", "set", "exception", "dict", "response", "later", 7, []])
def test_a_malformed_value_is_a_cassette_error(kind):
    with pytest.raises(replay.CassetteError):
        values.decode({"$replay": kind})
    assert isinstance(values.decode_loosely({"$replay": kind}), str)
