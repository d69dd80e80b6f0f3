"""Files of format version 1 open whole in every release. Never write them again: add new ones.

`v1-records` was built in code by `every_record`, and `v1-values` from `VALUES` below. `v1-run` was recorded
through the Anthropic SDK from a scripted loopback server, which is no model.
"""

import collections
import datetime as dt
import decimal
import fractions
import hashlib
import ipaddress
import json
import math
import pathlib
import re
import sqlite3
import subprocess
import time
import types
import uuid
import zlib

import anthropic
import httpx
import msgpack
import pydantic
import pytest
import zstandard

import replay
from replay import values
from replay.cassette import store
from tests.cassette import test_values as own
from tests.cassette.samples import contents, every_record

HERE = pathlib.Path(__file__).parent
both = pytest.mark.parametrize("suffix", [".cassette", ".jsonl"])


def row():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    try:
        return database.execute("select 'L1' as sku").fetchone()
    finally:
        database.close()


VALUES = [
    *({1: None}, "a\udc80", 2**70, math.inf, 1j, fractions.Fraction(1, 3), range(3), ...),
    *(b"text", bytearray(b"\xff"), decimal.Decimal("19.50"), uuid.UUID(int=7)),
    *(dt.date(2026, 1, 2), dt.time(3, 4), dt.datetime(2026, 1, 2, tzinfo=dt.UTC), dt.timedelta(1, 2, 3)),
    *(pathlib.PurePosixPath("/a"), ipaddress.ip_address("10.0.0.1"), re.compile("a+"), time.gmtime(0)),
    *((1,), {1}, frozenset({1}), collections.deque([1], 2), collections.OrderedDict(a=1)),
    *(collections.Counter("a"), collections.defaultdict(list), types.MappingProxyType({"a": 1})),
    *(types.SimpleNamespace(a=1), subprocess.CompletedProcess(["ls"], 0), httpx.URL("http://shop.test/")),
    *(own.Colour.RED, own.Price(decimal.Decimal(1)), own.Parcel(2), own.Point(1, 2), own.Sku("L1")),
    *(own.Item(SKU="L1"), own.OutOfStock("L1", restock=None), httpx.Response(404), pydantic.SecretStr("x")),
]


def check_stock(sku):
    return {"sku": sku, "price": decimal.Decimal("19.50")}


def agent(url):
    client = anthropic.Anthropic(base_url=url, api_key="test")
    messages = [{"role": "user", "content": "How much is the lamp?"}]
    options = {"model": "scripted", "max_tokens": 99, "messages": messages}
    options["tools"] = [{"name": "check_stock", "input_schema": {"type": "object"}}]
    use = client.messages.create(**options).content[0]
    said = {"type": "tool_use", "id": use.id, "name": use.name, "input": use.input}
    result = {"type": "tool_result", "tool_use_id": use.id, "content": repr(check_stock(**use.input))}
    messages += [{"role": "assistant", "content": [said]}, {"role": "user", "content": [result]}]
    with client.messages.stream(**options) as stream:
        return stream.get_final_text()


@both
def test_every_kind_of_record_opens(suffix):
    assert contents(store.load(HERE / f"v1-records{suffix}")) == contents(every_record())


@both
def test_values_open(suffix):
    (entry,) = store.load(HERE / f"v1-values{suffix}").entries
    *found, stored_row = values.decode_outcome(entry.outcome).value
    assert [own.shape(value) for value in found] == [own.shape(value) for value in VALUES]
    assert stored_row == row()


@both
def test_a_recording_replays(suffix):
    path = HERE / f"v1-run{suffix}"
    url = store.load(path).entries[0].request.url.removesuffix("/v1/messages")
    with replay.use(path, mode="replay", tools=[check_stock]) as trace:
        assert agent(url) == "The lamp is 19.50."
    assert [(call.output, call.origin) for call in trace.get_all_tool_calls()] == [
        (check_stock("L1"), "recorded")
    ]


def test_the_specification_is_enough_to_read_both_spellings():
    data = (HERE / "v1-records.cassette").read_bytes()
    assert data[:10] == b"\x89REPLAY\0\0\1"
    assert (data[10:14], data[-32:]) == (
        zlib.crc32(data[:10]).to_bytes(4),
        hashlib.sha256(data[:-32]).digest(),
    )
    unpacker = msgpack.Unpacker()
    unpacker.feed(zstandard.decompress(data[14:-32]))
    kinds = [record["type"] for record in unpacker]

    *lines, end = (HERE / "v1-records.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
    assert json.loads(end) == {"type": "end", "sha256": hashlib.sha256("".join(lines).encode()).hexdigest()}
    assert [json.loads(line)["type"] for line in lines] == kinds
    assert set(kinds) == {
        *(
            "replay-cassette",
            "part",
            "links",
            "http",
            "tool",
            "approval",
            "judge",
            "user",
            "readings",
            "branch",
        )
    }
