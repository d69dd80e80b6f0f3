"""A fault's text form and its Python form both lead back to it, and a wrong one says what is wrong."""

import shlex
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay import faults

_AT_MODEL = """reset rate_limited overloaded server_error unauthorized stream_error stream_reset
stream_ends_early stream_stalls unknown_tool bad_arguments cut_arguments cut_answer empty_reply refusal
pause loop extra_calls duplicate_call rogue_call cancel restart billing_error context_too_long
layout odd_reply"""
_AT_TOOL = """timeout lost_reply hang error empty malformed huge wrong_value hostile_text deny
server_exits connection_lost odd_text"""


@pytest.mark.parametrize("times", [1, 3, None])
def test_every_fault_round_trips(times):
    assert {*_AT_MODEL.split(), *_AT_TOOL.split()} == set(faults.__all__) - {
        "Fault",
        "parse",
        "returns",
        "raises",
        "calls",
        "slow",
    }
    slow = faults.slow("model#2", 0.5, times=times)
    assert faults.parse(str(slow)) == slow == eval(repr(slow))
    for names, site in ((_AT_MODEL, "model#2"), (_AT_TOOL, "check_stock")):
        for name in names.split():
            fault = getattr(faults, name)(site, times=times)
            assert faults.parse(str(fault)) == fault == eval(repr(fault))
            assert faults.parse(str(fault)).times == times


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (faults.timeout("check_stock"), "timeout:check_stock#1"),
        (faults.empty("search#2", times=None), "empty:search#2,times=all"),
        (faults.malformed("stock", shape="none", times=3), "malformed:stock#1,shape=none,times=3"),
        (faults.rate_limited("model", retry_after_s=0.5), "rate_limited:model#1,retry_after_s=0.5"),
        (faults.raises("stock", KeyError("L1, gone")), "raises:stock#1,exception=KeyError:L1%2C%20gone"),
        (faults.raises("stock", OSError), "raises:stock#1,exception=OSError"),
        (faults.returns("stock", "null"), "returns:stock#1,value=%22null%22"),
        (faults.hang("재고 확인"), "hang:재고%20확인#1"),
    ],
)
def test_spelling(fault, text):
    assert str(fault) == text
    assert faults.parse(text) == fault


def test_json_may_be_typed_as_it_is():
    assert faults.parse('returns:stock,value={"a": [1, 2]},times=2') == faults.returns(
        "stock", {"a": [1, 2]}, times=2
    )


_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.just(date.min),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(_VALUES)
def test_any_value_survives_as_one_shell_word(value):
    text = str(faults.returns("stock", value))
    assert shlex.split(text) == [text] and "\n" not in text
    assert repr(faults.parse(text).options["value"]) == repr(value)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("timeot:stock", "timeout"),
        ("timeout", "has no site"),
        ("timeout:stock#0", "counts from 1"),
        ("timeout:stock,times=0", "whole number from 1"),
        ("timeout:stock,tims=2", "times"),
        ("timeout:stock,times=2,times=3", "twice"),
        ("timeout:stock,3", "OPTION=VALUE"),
        ("malformed:stock,shape=nun", "none"),
        ("empty:model#1", "not to the model"),
        ("loop:stock", "something that the model says"),
        ("returns:stock", "needs value="),
        ("raises:stock,exception=os.system", "no exception class"),
    ],
)
def test_a_wrong_text_is_explained(text, says):
    with pytest.raises(replay.UsageError, match=says):
        faults.parse(text)


def test_a_function_is_no_site():
    with pytest.raises(replay.UsageError, match="'len#1'"):
        faults.timeout(len)
