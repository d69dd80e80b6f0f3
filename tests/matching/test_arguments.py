"""Tools' arguments that are instances of ordinary classes."""

import contextlib
import dataclasses
import io
import socket
import threading
import warnings

import pytest

import replay
from replay import values
from replay.cassette import store


class Order:
    def __init__(self, number, cents):
        self.number, self._cents = number, cents


class Slotted:
    __slots__ = ("__cents", "number")

    def __init__(self, number, cents):
        self.number, self.__cents = number, cents


@dataclasses.dataclass
class Claim:
    order: object


def refund(order):
    return "refunded"


def book(ledger, order):
    ledger.rows.append(order.number)
    order.booked = True
    return len(ledger.rows)


class Ledger:
    def __init__(self, password="cat"):
        self.rows, self._password = [], password


@pytest.fixture
def use(tmp_path):
    return lambda mode: replay.use(tmp_path / "a.jsonl", mode=mode, tools=[refund, book])


MAKERS = [Order, Slotted, lambda *parts: [Order(*parts)], lambda *parts: Claim(Slotted(*parts))]


@pytest.mark.parametrize("make", MAKERS)
def test_an_object_is_compared_by_its_attributes(use, make):
    with use("record"):
        refund(make(1, 5))
    with use("replay"):
        assert refund(make(1, 5)) == "refunded"
    with pytest.raises(replay.Divergence, match="cents"), use("replay"):
        refund(make(1, 5000))


@pytest.mark.parametrize("stored", [{}, {"order": [{"$replay": "handle"}]}])
def test_a_cassette_that_left_the_object_out_replays(use, tmp_path, stored):
    with use("record"):
        refund(None)
    cassette = store.load(tmp_path / "a.jsonl")
    entry = dataclasses.replace(cassette.entries[0], arguments=stored)
    store.save(tmp_path / "a.jsonl", dataclasses.replace(cassette, entries=(entry,)))
    with use("replay"):
        assert refund([Order(1, 5)] if stored else Order(1, 5)) == "refunded"
    with pytest.raises(replay.Divergence), use("replay"):
        refund([7] if stored else 7)


def test_only_what_a_body_changes_goes_uncompared(use, tmp_path):
    used = Ledger()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with use("record"):
            assert [book(used, Order(1, 5)), book(used, Order(2, 5))] == [1, 2]
    assert "book changes Ledger.rows" in " ".join(str(warning.message) for warning in said)
    assert '"cat"' not in (tmp_path / "a.jsonl").read_text()
    for ledger in (used, Ledger("another password")):
        with use("replay"):
            assert [book(ledger, Order(1, 5)), book(ledger, Order(2, 5))] == [1, 2]
    with pytest.raises(replay.Divergence, match="number"), use("replay"):
        book(Ledger(), Order(3, 5))


def test_an_object_with_hidden_state_is_a_handle():
    class Buffer(io.StringIO):
        pass

    with contextlib.closing(socket.socket()) as connection:
        handles = [connection, Buffer("a"), threading.Lock(), object(), refund, Order, io, iter([1])]
        for handle in [*handles, Order(1, connection)]:
            assert values.encode_arguments({"it": handle}, where="refund") == {}


def test_where_a_class_is_installed_is_no_part_of_a_call(use):
    with use("record"):
        refund(Order(1, 5))
    with use("replay"):
        assert refund(type("Order", (Order,), {"__module__": "installed.shop"})(1, 5)) == "refunded"
    with pytest.raises(replay.Divergence, match="Invoice"), use("replay"):
        refund(type("Invoice", (Order,), {})(1, 5))


def test_calls_that_differ_only_in_a_secret_are_warned_of(use):
    with pytest.warns(Warning, match="differ only in what is redacted"), use("record"):
        for password in ("Tr0ub4dor&3", "Tr0ub4dor&4"):
            refund({"password": password})
