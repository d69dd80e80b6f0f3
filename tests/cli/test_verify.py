"""`replay verify`."""

from dataclasses import dataclass

import pytest

from replay import values
from replay.values.drift import changes
from tests.support.projects import TICKET

RESULT = '{"sku": sku, "count": 4}'


@dataclass
class Price:
    cents: int


@pytest.fixture
def recorded(project):
    project.write("scenarios/shop.py", project.read("scenarios/shop.py") + TICKET)
    project.record("--allow-writes")
    (project.root / "ran.txt").unlink()
    return project


def test_it_runs_only_read_tools_and_other_values_are_no_change(recorded):
    before = (recorded.root / "cassettes/ticket.cassette").read_bytes()
    recorded.edit("agent.py", RESULT, '{"count": 0.5, "sku": "other"}')
    recorded.edit("agent.py", "You sell lamps.", "A stale prompt does not matter.")
    assert "1 result with the recorded shape" in recorded.replay("verify")
    assert recorded.ran == ["check_stock", "check_stock"]
    assert (recorded.root / "cassettes/ticket.cassette").read_bytes() == before


@pytest.mark.parametrize(
    ("now", "said"),
    [
        ('{"sku": sku, "left": 4}', "has changed: result.count is gone; result.left is new."),
        ("{}['count']", "gave a result, and now raises KeyError"),
    ],
)
def test_a_drifted_tool_fails(recorded, now, said):
    recorded.edit("agent.py", RESULT, now)
    recorded.replay("run")
    assert f'check_stock({{"sku": "L1"}}) {said}' in " ".join(recorded.replay("verify", status=1).split())


def test_a_method_is_reached_through_a_replay(project):
    method = "class Shelf:\n    def check_stock(self, sku):\n        return check_stock(sku)\n\nFUNCTIONS ="
    project.edit("agent.py", "FUNCTIONS =", method)
    project.edit(
        "agent.py", '"check_stock": check_stock', '"check_stock": lambda sku: Shelf().check_stock(sku)'
    )
    project.edit("scenarios/shop.py", "agent.check_stock", "agent.Shelf.check_stock")
    project.edit("scenarios/shop.py", "Any L1 left?", "It broke.")
    project.record("--allow-writes")
    project.replay("verify")
    project.edit("agent.py", RESULT, '{"sku": sku, "count": "4"}')
    with project.live():
        assert "result.count was a number, and is now text" in project.replay("verify", status=1)
    assert (project.ran, project.roles) == (["create_ticket", *["check_stock"] * 3], [])
    project.edit("agent.py", "You sell lamps.", "Stale.")
    assert "it needs the agent, whose replay failed first" in project.replay("verify", status=3)


def test_a_tool_with_no_effect_is_not_run_and_nothing_verified_is_no_pass(recorded):
    recorded.edit("scenarios/shop.py", ', effect="read"', "")
    assert "nothing says that it only reads: check_stock" in recorded.replay("verify", status=3)
    assert recorded.ran == []


@pytest.mark.parametrize(
    ("then", "now", "found"),
    [
        ([{"a": 1}], [], []),
        ([], [{"a": 1}], []),
        ([{"a": 1, "b": 1}, {"a": 2}], [{"a": 1}], []),
        ([{"a": 1}], [{"a": 1}, {"a": None}], []),
        ({"a": None}, {"a": "x"}, []),
        ({"A-1": 3}, {"B-2": 4, "C-3": 5}, []),
        ({"a": 1}, {"a": float("nan")}, []),
        ({"a": "x"}, {"a": None}, ["result.a was text, and is now None"]),
        ({"A-1": {"n": 3}}, {"B-2": {"m": 4}}, ["result[].n is gone", "result[].m is new"]),
        ({"a": 1}, {}, ["result.a is gone"]),
        ([1], {"items": [1]}, ["result was a list, and is now a dict"]),
        ('{"a": [{"b": 1}]}', '{"a": [{"b": true}]}', ["result.a[].b was a number, and is now a bool"]),
        ('{"a": 1}', "Error", ["result was a dict as JSON text, and is now text"]),
        (Price(1), Price("1"), ["result.cents was a number, and is now text"]),
        (Price(1), {"cents": 1}, ["result was a Price, and is now a dict"]),
    ],
)
def test_what_counts_as_another_shape(then, now, found):
    assert changes(values.encode(then, where="a"), values.encode(now, where="a")) == found


def test_a_tools_source_alone_is_no_difference_between_cassettes(project):
    project.record()
    (project.root / "cassettes/stock.cassette").rename("old.cassette")
    project.edit("agent.py", RESULT, "dict(sku=sku, count=2 + 2)")
    project.record()
    assert "the same conversation" in project.replay("diff", "old.cassette", "cassettes/stock.cassette")
